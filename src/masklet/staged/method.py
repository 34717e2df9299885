"""The staged method on one window: forwards through its keyframes, back from each arrival, then between."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from masklet.networks import Detector, Segmenter
from masklet.settings import Preset
from masklet.staged.between import Between
from masklet.staged.following import Follower
from masklet.staged.keyframes import Lookout
from masklet.staged.motion import Motion
from masklet.staged.stepping import Steps
from masklet.windows import Pieces, State, Window


class Staged:
    """Runs the detector and the segmenter on keyframes, which `preset` says how to choose."""

    def __init__(self, detector: Detector, segmenter: Segmenter, preset: Preset) -> None:
        self._detector = detector
        self._segmenter = segmenter
        self._preset = preset

    @property
    def labels(self) -> Sequence[str]:
        return self._detector.labels

    def track(self, window: Window, state: State | None, advance: Callable[[], None]) -> tuple[Pieces, State]:
        """A shot's first frame is a keyframe, and so is every window's last."""
        motion = Motion(window, self._preset.flow_pixels)
        followers = [Follower.from_json(f) for f in state["followers"]] if state and window.before else []
        steps = Steps(self._segmenter, motion, window, followers, state["next_tracklet"] if state else 0)
        with ThreadPoolExecutor(1) as ahead:  # the detector uses the cores that the steps leave idle
            self._forwards(steps, motion, Lookout(self._detector, motion, self._preset, ahead), advance)
        steps.trace_back()
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
            fill = Between(self._segmenter, motion, steps, self._preset).fill
            list(pool.map(fill, steps.keyframes, steps.keyframes[1:]))
        state = {"next_tracklet": steps.next_tracklet, "followers": [f.to_json() for f in steps.followers]}
        return steps.pieces(), state

    def _forwards(self, steps: Steps, motion: Motion, lookout: Lookout, advance: Callable[[], None]) -> None:
        """Aim for a distant keyframe, and halve the way there while something unexplained lies on it."""
        if not steps.keyframes:
            steps.step(start := min(motion.stills), lookout.detections(start), [])
            advance()
        aims: list[int] = []
        while (here := steps.keyframes[-1]) < max(motion.stills):
            if not aims:
                calm = lookout.calm_until(here, steps.followers)
                aims.append(lookout.furthest(calm))
            lookout.prepare(aim := aims[-1])
            expected = [follower.expected(motion.flow(here, aim)) for follower in steps.followers]
            if lookout.unexplained(here, aim, steps.followers, expected):
                aims.append((aim + (calm if here < calm < aim - 2 else here) + 1) // 2)
                continue
            aims.pop()
            if not aims and calm == here:  # in a moving scene, the next aim is known now
                lookout.prepare(lookout.furthest(aim))
            steps.step(aim, lookout.detections(aim), expected)
            for _ in range(aim - here):
                advance()
