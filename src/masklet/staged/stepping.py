"""Taking tracklets from one keyframe into the next, and back from where they were first detected."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from masklet.masks import Mask
from masklet.networks import Detections, Segmenter, View
from masklet.pictures import box_ious
from masklet.staged.following import SMALL, Follower, leaps, match
from masklet.staged.motion import Motion
from masklet.staged.proposals import (
    MIN_AREA,
    STRONG,
    SURE,
    Proposal,
    choose_boxes,
    mask_boxes,
    propose,
    same_kind,
    segment,
)
from masklet.tracks import Origin
from masklet.windows import Pieces, Sighting, Still, Window

_ESTABLISHED = 5  # the credit that it takes to claim pixels back from another's mask


class Steps:
    """What is known about one window so far. `followers` are the objects in the latest keyframe."""

    def __init__(
        self,
        segmenter: Segmenter,
        motion: Motion,
        window: Window,
        followers: list[Follower],
        next_tracklet: int,
    ) -> None:
        self._segmenter = segmenter
        self._motion = motion
        self._start = window.stills[0].index
        self._views: dict[int, View] = {}
        self._sightings: Pieces = defaultdict(list)
        self._arrivals: list[tuple[int, Follower]] = []
        self.followers = followers
        self.next_tracklet = next_tracklet
        self.keyframes = [window.before.index] if window.before else []
        self.present: dict[int, dict[int, Follower]] = defaultdict(dict)
        """By frame and tracklet."""
        self.present[self._start - 1] = {follower.tracklet: follower for follower in followers}

    def pieces(self) -> Pieces:
        """Without the unsure detections that came to nothing, which aren't worth describing."""
        unsure = {arrival.tracklet for _, arrival in self._arrivals if arrival.confidence < SURE}
        unsure -= {follower.tracklet for follower in self.followers}
        return {
            id: sorted(piece, key=lambda sighting: sighting.frame)
            for id, piece in sorted(self._sightings.items())
            if id not in unsure or sum(sighting.origin == Origin.DETECTED for sighting in piece) > 1
        }

    def proposals(self, index: int) -> list[Proposal]:
        return [Proposal(f.mask, f.confidence, f.label_scores) for f in self.present[index].values()]

    def propagate(self, index: int, follower: Follower) -> None:
        self._record(index, follower, Origin.PROPAGATED)

    def step(self, index: int, found: Detections, expected: Sequence[Mask]) -> None:
        """Take the followers into this keyframe, where flow expects them, and start new ones."""
        still, followers = self._motion.stills[index], self.followers
        frames = index - self.keyframes[-1] if self.keyframes else 1
        self.keyframes.append(index)
        self.followers = []
        found = choose_boxes(found, expected)
        kept = self._unchanged(index - frames, index, found, followers, expected) if frames > 1 else {}
        masks = dict(kept.values())
        fresh = [j for j in range(len(found)) if j not in masks]
        fillable = {i: expected[i] for i, f in enumerate(followers) if f.may_fill(still) and i not in kept}
        view = None
        if len(boxes := np.vstack([found.boxes[fresh], mask_boxes(list(fillable.values()))])):
            view = self._views[index] = self._segmenter.look(still.picture, boxes)
            masks |= zip(fresh, segment(view, found.boxes[fresh], expected), strict=True)
        proposals = propose(found, [masks[j] for j in range(len(found))], expected)
        matches = match(followers, expected, proposals, still.picture)
        if frames > 1:
            lost = {i: (f, expected[i]) for i, f in enumerate(followers) if i not in matches.values()}
            matches |= leaps(lost, {j: p for j, p in enumerate(proposals) if j not in matches}, still.picture)
        owned = [(followers[matches[j]] if j in matches else None, p) for j, p in enumerate(proposals)]
        owned = [(owner, proposal) for owner, proposal in owned if owner or proposal.confidence >= STRONG]

        for i in sorted(fillable.keys() - matches.values()):
            if view and (mask := self._reclaim(still, view, followers[i], expected[i], owned)):
                self._record(index, followers[i].filled(mask, frames), Origin.FILLED)
        for owner, proposal in owned:
            if owner:
                follower = owner.detected(proposal, still, frames)
            else:
                follower = Follower.start(self.next_tracklet, proposal, still)
                self._arrivals.append((index, follower))
                self.next_tracklet += 1
            self._record(index, follower, Origin.DETECTED, proposal)
        alive = (follower for follower in self.present[index].values() if follower.credit > 0)
        self.followers = sorted(alive, key=lambda follower: -follower.credit)

    def _unchanged(
        self,
        earlier: int,
        index: int,
        found: Detections,
        followers: Sequence[Follower],
        expected: Sequence[Mask],
    ) -> dict[int, tuple[int, Mask]]:
        """The followers that need no new mask, being still or tiny, each with its detection and its mask."""
        kept: dict[int, tuple[int, Mask]] = {}
        if not (followers and len(found)):
            return kept
        for i, overlaps in enumerate(box_ious(mask_boxes(expected), found.boxes)):
            j = int(overlaps.argmax())
            if overlaps[j] > 0.8 and self._motion.is_still(earlier, index, followers[i].mask):
                kept[i] = j, followers[i].mask
            elif overlaps[j] > 0.7 and followers[i].side < SMALL / 2:
                kept[i] = j, expected[i]
        return kept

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
        if not (mask := lost.find(picture, view, expected, others + self.proposals(still.index))):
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
            strong = sum(sighting.score >= STRONG for sighting in self._sightings[arrival.tracklet])
            follower = replace(arrival, credit=strong - 1)
            for index in reversed([index for index in self.keyframes if self._start <= index < later]):
                if not follower.may_fill(still := self._motion.stills[index]):
                    break
                expected = follower.expected(self._motion.flow(later, index))
                boxes, view = mask_boxes([expected]), self._views.get(index)
                if view is None or not view.covers(boxes[0]):
                    if later - index > 1 and not follower.has_colours(still.picture, expected):
                        break
                    view = self._segmenter.look(still.picture, boxes)
                if not (mask := follower.find(still.picture, view, expected, self.proposals(index))):
                    break
                self._record(later := index, follower := follower.filled(mask, 1), Origin.FILLED)

    def _record(
        self, index: int, follower: Follower, origin: Origin, detection: Proposal | None = None
    ) -> None:
        scores = detection.label_scores if detection else None
        sighting = Sighting(index, follower.mask, follower.confidence, origin, scores)
        self._sightings[follower.tracklet].append(sighting)
        self.present[index][follower.tracklet] = follower
