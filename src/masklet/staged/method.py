"""The staged method on one window: forwards through its frames, then back from each arrival."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from masklet.flow import Flow, thumbnail
from masklet.masks import Mask
from masklet.networks import Detections, Detector, Segmenter, View
from masklet.staged.following import Follower, match
from masklet.staged.proposals import MIN_AREA, STRONG, Proposal, choose_boxes, mask_boxes, propose, same_kind
from masklet.tracks import Origin
from masklet.windows import Pieces, Sighting, State, Still, Window

_FLOW_PIXELS = 240 * 427
_ESTABLISHED = 5  # the credit that it takes to claim pixels back from another's mask


class Staged:
    """Runs the detector and the segmenter on every frame."""

    def __init__(self, detector: Detector, segmenter: Segmenter) -> None:
        self._detector = detector
        self._segmenter = segmenter

    @property
    def labels(self) -> Sequence[str]:
        return self._detector.labels

    def track(self, window: Window, state: State | None, advance: Callable[[], None]) -> tuple[Pieces, State]:
        work = _Work(self._segmenter, window, state["next_tracklet"] if state else 0)
        followers = [Follower.from_json(f) for f in state["followers"]] if state and window.before else []
        pictures = [still.picture for still in window.stills]
        with ThreadPoolExecutor(1) as ahead:  # the detector uses the cores that the steps leave idle
            coming = ahead.submit(self._detector, pictures[0])
            for done, still in enumerate(window.stills, 1):
                found = coming.result()
                if done < len(pictures):
                    coming = ahead.submit(self._detector, pictures[done])
                followers = work.step(still, found, followers)
                advance()
        for still, arrival in work.arrivals:
            work.trace_back(still, arrival)
        return work.pieces, {
            "next_tracklet": work.next_tracklet,
            "followers": [f.to_json() for f in followers],
        }


class _Work:
    """What is known about one window so far."""

    def __init__(self, segmenter: Segmenter, window: Window, next_tracklet: int) -> None:
        self._segmenter = segmenter
        self._start = window.stills[0].index
        self._stills = {still.index: still for still in (window.before, *window.stills) if still}
        self._thumbnails = {i: thumbnail(still.picture, _FLOW_PIXELS) for i, still in self._stills.items()}
        self._flows: dict[tuple[int, int], Flow] = {}
        self._views: dict[int, View] = {}
        self._present: dict[int, list[Proposal]] = defaultdict(list)
        self.next_tracklet = next_tracklet
        self.pieces: Pieces = defaultdict(list)
        self.arrivals: list[tuple[Still, Follower]] = []

    def step(self, still: Still, found: Detections, followers: Sequence[Follower]) -> list[Follower]:
        """Take the previous frame's followers into this one, and start new ones."""
        followers = sorted((f for f in followers if f.credit > 0), key=lambda follower: -follower.credit)
        expected = [self._expect(follower, still.index - 1, still.index) for follower in followers]
        found = choose_boxes(found, expected)
        fillable = [mask for f, mask in zip(followers, expected, strict=True) if f.may_fill(still)]
        boxes = np.vstack([found.boxes, mask_boxes(fillable)])
        if not len(boxes):
            return []
        view = self._views[still.index] = self._segmenter.look(still.picture, boxes)
        proposals = propose(view, found, expected)
        matches = match(followers, expected, proposals, still.picture)
        owned = [(followers[matches[j]] if j in matches else None, p) for j, p in enumerate(proposals)]
        owned = [(owner, proposal) for owner, proposal in owned if owner or proposal.confidence >= STRONG]

        alive = []
        for i, follower in enumerate(followers):
            missed = i not in matches.values() and follower.may_fill(still)
            if missed and (mask := self._reclaim(still, view, follower, expected[i], owned)):
                alive.append(self._record(still, follower.filled(mask), None))
        for owner, proposal in owned:
            if owner:
                follower = owner.detected(proposal, still)
            else:
                follower = Follower.start(self.next_tracklet, proposal, still)
                self.arrivals.append((still, follower))
                self.next_tracklet += 1
            alive.append(self._record(still, follower, proposal))
        return alive

    def _reclaim(
        self,
        still: Still,
        view: View,
        lost: Follower,
        expected: Mask,
        owned: list[tuple[Follower | None, Proposal]],
    ) -> Mask | None:
        """Find an object that has no detection, and cut it out of any that took two objects for one."""
        picture = still.picture
        hosts = [
            j
            for j, (owner, proposal) in enumerate(owned)
            if owner
            and lost.credit >= _ESTABLISHED
            and proposal.mask.intersection(expected) > 0.3 * expected.area
            and same_kind(lost.label_scores, owner.label_scores)
            and lost.likeness(picture, expected) > owner.likeness(picture, expected) + 0.05
        ]
        others = [proposal for j, (_, proposal) in enumerate(owned) if j not in hosts]
        if not (mask := lost.find(picture, view, expected, others + self._present[still.index])):
            return None
        rests = {j: owned[j][1].mask.without(mask) for j in hosts}
        if any(rest.area < max(0.25 * owned[j][1].mask.area, MIN_AREA) for j, rest in rests.items()):
            return None
        for j, rest in rests.items():
            owned[j] = owned[j][0], replace(owned[j][1], mask=rest)
        return mask

    def trace_back(self, first: Still, arrival: Follower) -> None:
        """Fill the frames before a tracklet's first detection, as far as its object can be found."""
        piece = self.pieces[arrival.tracklet]
        follower = replace(arrival, credit=sum(sighting.score >= STRONG for sighting in piece) - 1)
        for index in range(first.index - 1, self._start - 1, -1):
            if not follower.may_fill(still := self._stills[index]):
                break
            expected = self._expect(follower, index + 1, index)
            boxes, view = mask_boxes([expected]), self._views.get(index)
            if view is None or not view.covers(boxes[0]):
                view = self._segmenter.look(still.picture, boxes)
            if not (mask := follower.find(still.picture, view, expected, self._present[index])):
                break
            follower = self._record(still, follower.filled(mask), None)
        piece.sort(key=lambda sighting: sighting.frame)

    def _expect(self, follower: Follower, source: int, target: int) -> Mask:
        """Where flow takes its mask; where it was, if flow loses it."""
        if (source, target) not in self._flows:
            self._flows[source, target] = Flow(self._thumbnails[source], self._thumbnails[target])
        warped = self._flows[source, target].warp(follower.mask)
        return warped if warped.area else follower.mask

    def _record(self, still: Still, follower: Follower, detection: Proposal | None) -> Follower:
        score = detection.confidence if detection else 0.0
        origin, scores = (Origin.DETECTED, detection.label_scores) if detection else (Origin.FILLED, None)
        self.pieces[follower.tracklet].append(Sighting(still.index, follower.mask, score, origin, scores))
        self._present[still.index].append(Proposal(follower.mask, score, follower.label_scores))
        return follower
