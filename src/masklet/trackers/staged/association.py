"""Taking tracklets from one keyframe into the next, and back from where they were first detected."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from masklet.models import ImageEmbedding, Segmenter
from masklet.models.candidates import MIN_AREA, mask_boxes
from masklet.structures.boxes import box_ious
from masklet.structures.detections import STRONG, Detections
from masklet.structures.frames import DecodedFrame, Window
from masklet.structures.masks import Mask
from masklet.structures.tracklets import Observation, Tracklets
from masklet.structures.tracks import Origin
from masklet.trackers.staged.matching import SMALL, ActiveTrack, hungarian_match, leaps
from masklet.trackers.staged.motion import WindowMotion
from masklet.trackers.staged.proposals import SURE, Proposal, choose_boxes, propose, same_kind, segment

_ESTABLISHED = 5  # the credit that it takes to claim pixels back from another's mask


class KeyframeAssociator:
    """Associates detections with tracks, keyframe by keyframe. `tracks` are those in the latest one."""

    def __init__(
        self,
        segmenter: Segmenter,
        motion: WindowMotion,
        window: Window,
        tracks: list[ActiveTrack],
        next_tracklet: int,
    ) -> None:
        self._segmenter = segmenter
        self._motion = motion
        self._start = window.frames[0].index
        self._embeddings: dict[int, ImageEmbedding] = {}
        self._observations: Tracklets = defaultdict(list)
        self._arrivals: list[tuple[int, ActiveTrack]] = []
        self.tracks = tracks
        self.next_tracklet = next_tracklet
        self.keyframes = [window.before.index] if window.before else []
        self.present: dict[int, dict[int, ActiveTrack]] = defaultdict(dict)
        """By frame and tracklet."""
        self.present[self._start - 1] = {track.tracklet: track for track in tracks}

    def tracklets(self) -> Tracklets:
        """Return the window's tracklets, without the unsure detections that came to nothing."""
        unsure = {arrival.tracklet for _, arrival in self._arrivals if arrival.confidence < SURE}
        unsure -= {track.tracklet for track in self.tracks}
        return {
            id: sorted(observations, key=lambda observation: observation.frame)
            for id, observations in sorted(self._observations.items())
            if id not in unsure
            or sum(observation.origin == Origin.DETECTED for observation in observations) > 1
        }

    def proposals(self, index: int) -> list[Proposal]:
        return [Proposal(f.mask, f.confidence, f.class_scores) for f in self.present[index].values()]

    def propagate(self, index: int, track: ActiveTrack) -> None:
        self._record(index, track, Origin.PROPAGATED)

    def step(self, index: int, found: Detections, expected: Sequence[Mask]) -> None:
        """Take the active tracks into this keyframe, where flow expects them, and start new ones."""
        frame, tracks = self._motion.frames[index], self.tracks
        frames = index - self.keyframes[-1] if self.keyframes else 1
        self.keyframes.append(index)
        self.tracks = []
        found = choose_boxes(found, expected)
        kept = self._unchanged(index - frames, index, found, tracks, expected) if frames > 1 else {}
        masks = dict(kept.values()) | dict(enumerate(found.masks or ()))
        fresh = [j for j in range(len(found)) if j not in masks]
        fillable = {i: expected[i] for i, f in enumerate(tracks) if f.may_fill(frame) and i not in kept}
        embedding = None
        boxes = np.vstack([found.boxes[fresh], mask_boxes(list(fillable.values()))])
        if len(boxes) and found.masks is None:
            embedding = self._embeddings[index] = self._segmenter.encode(frame.image, boxes)
            masks |= zip(fresh, segment(embedding, found.boxes[fresh], expected), strict=True)
        proposals = propose(found, [masks[j] for j in range(len(found))], expected)
        matches = hungarian_match(tracks, expected, proposals, frame.image)
        if frames > 1:
            lost = {i: (f, expected[i]) for i, f in enumerate(tracks) if i not in matches.values()}
            matches |= leaps(lost, {j: p for j, p in enumerate(proposals) if j not in matches}, frame.image)
        owned = [(tracks[matches[j]] if j in matches else None, p) for j, p in enumerate(proposals)]
        owned = [(owner, proposal) for owner, proposal in owned if owner or proposal.confidence >= STRONG]

        for i in sorted(fillable.keys() - matches.values()):
            embedding = embedding or self._segmenter.encode(frame.image, boxes)  # if the detector gave masks
            if mask := self._reclaim(frame, embedding, tracks[i], expected[i], owned):
                self._record(index, tracks[i].filled(mask, frames), Origin.FILLED)
        for owner, proposal in owned:
            if owner:
                track = owner.detected(proposal, frame, frames)
            else:
                track = ActiveTrack.start(self.next_tracklet, proposal, frame)
                self._arrivals.append((index, track))
                self.next_tracklet += 1
            self._record(index, track, Origin.DETECTED, proposal)
        alive = (track for track in self.present[index].values() if track.credit > 0)
        self.tracks = sorted(alive, key=lambda track: -track.credit)

    def _unchanged(
        self,
        earlier: int,
        index: int,
        found: Detections,
        tracks: Sequence[ActiveTrack],
        expected: Sequence[Mask],
    ) -> dict[int, tuple[int, Mask]]:
        """Return the tracks that need no new mask, being still or tiny, with their detections and masks."""
        kept: dict[int, tuple[int, Mask]] = {}
        if not (tracks and len(found)):
            return kept
        for i, overlaps in enumerate(box_ious(mask_boxes(expected), found.boxes)):
            j = int(overlaps.argmax())
            if overlaps[j] > 0.8 and self._motion.is_still(earlier, index, tracks[i].mask):
                kept[i] = j, tracks[i].mask
            elif overlaps[j] > 0.7 and tracks[i].side < SMALL / 2:
                kept[i] = j, expected[i]
        return kept

    def _reclaim(
        self,
        frame: DecodedFrame,
        embedding: ImageEmbedding,
        lost: ActiveTrack,
        expected: Mask,
        owned: list[tuple[ActiveTrack | None, Proposal]],
    ) -> Mask | None:
        """Find an object that has no detection, and cut it out of any that took two objects for one."""
        image = frame.image
        hosts = [
            j
            for j, (owner, proposal) in enumerate(owned)
            if owner
            and lost.credit >= _ESTABLISHED
            and proposal.mask.intersection(expected) > 0.3 * expected.area
            and same_kind(lost.class_scores, owner.class_scores)
            and lost.similarity(image, expected) > owner.similarity(image, expected) + 0.05
        ]
        others = [proposal for j, (_, proposal) in enumerate(owned) if j not in hosts]
        if not (mask := lost.find(image, embedding, expected, others + self.proposals(frame.index))):
            return None
        rests = {j: owned[j][1].mask.without(mask) for j in hosts}
        if any(rest.area < max(0.25 * owned[j][1].mask.area, MIN_AREA) for j, rest in rests.items()):
            return None
        for j, rest in rests.items():
            owned[j] = owned[j][0], replace(owned[j][1], mask=rest)
        return mask

    def trace_back(self) -> None:
        """Fill the keyframes before each tracklet's first detection, as far as its object can be found."""
        for later, arrival in self._arrivals:
            strong = sum(observation.score >= STRONG for observation in self._observations[arrival.tracklet])
            track = replace(arrival, credit=strong - 1)
            for index in reversed([index for index in self.keyframes if self._start <= index < later]):
                if not track.may_fill(frame := self._motion.frames[index]):
                    break
                expected = track.expected(self._motion.flow(later, index))
                boxes, embedding = mask_boxes([expected]), self._embeddings.get(index)
                if embedding is None or not embedding.covers(boxes[0]):
                    if later - index > 1 and not track.has_colours(frame.image, expected):
                        break
                    embedding = self._segmenter.encode(frame.image, boxes)
                if not (mask := track.find(frame.image, embedding, expected, self.proposals(index))):
                    break
                self._record(later := index, track := track.filled(mask, 1), Origin.FILLED)

    def _record(
        self, index: int, track: ActiveTrack, origin: Origin, detection: Proposal | None = None
    ) -> None:
        scores = detection.class_scores if detection else None
        observation = Observation(index, track.mask, track.confidence, origin, scores)
        self._observations[track.tracklet].append(observation)
        self.present[index][track.tracklet] = track
