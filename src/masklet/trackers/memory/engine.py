"""One frame of the memory tracker: recall or prompt each object, settle their claims, and memorize."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from masklet.config import TrackingConfig
from masklet.models import VideoEmbedding, VideoSegmenter
from masklet.models.candidates import MIN_AREA
from masklet.structures.arrays import FloatArray
from masklet.structures.boxes import box_around, box_centre, box_size
from masklet.structures.frames import DecodedFrame
from masklet.trackers.memory.active_track import ActiveTrack, with_context
from masklet.trackers.memory.claims import Claim, is_isolated, uncontested, without_duplicates
from masklet.trackers.memory.encoding import FrameEncoder
from masklet.utils.lockstep import map_in_lockstep

_MAX_GROWTH = 3  # a box whose area grows more than this from one keyframe to the next has leaked
_WIDENING = 1.5  # of a window that its object ran out of


class FrameEngine:
    """Finds objects in one frame. `settled` are the tracks whose masks in it are final."""

    def __init__(
        self,
        segmenter: VideoSegmenter,
        frame: DecodedFrame,
        config: TrackingConfig,
        settled: Sequence[ActiveTrack] = (),
    ) -> None:
        self.frame = frame
        self.config = config
        self.settled = settled
        self._encoder = FrameEncoder(segmenter, frame, config)

    def recall(self, tracks: Sequence[ActiveTrack]) -> list[Claim]:
        """Look for each object where it is expected, and once more, further, if it runs out of its window."""
        regions = [track.search_region(self.frame.time, self.config) for track in tracks]
        self._encoder.share_budget(regions)
        expected = [track.motion.predict(self.frame.time) for track in tracks]
        claims = map_in_lockstep(self._recall, tracks, self._encoder.windows(regions), expected)
        cut_off = {i: claim for i, claim in enumerate(claims) if claim and _is_cut_off(claim)}
        for i, claim in zip(cut_off, self._recall_further(list(cut_off.values())), strict=True):
            claims[i] = claim or claims[i]
        return self.without_duplicates([claim for claim in claims if claim and not self.is_stranger(claim)])

    def prompt(self, tracks: Sequence[ActiveTrack], boxes: FloatArray) -> list[Claim]:
        """Segment one of (n, 4) boxes for each track, with no regard to its memories."""
        return list(map(_best, self.candidates(tracks, boxes)))

    def candidates(self, tracks: Sequence[ActiveTrack], boxes: FloatArray) -> list[list[Claim]]:
        """Return all the masks that each track's box may mean."""
        windows = self._encoder.windows([with_context(box, self.config.context) for box in boxes])
        decoded = map_in_lockstep(lambda window, box: window.decode(box), windows, boxes)
        return [
            [Claim(track, window, logits, box, is_prompted=True) for logits in candidates]
            for track, window, box, candidates in zip(tracks, windows, boxes, decoded, strict=True)
        ]

    def correct(self, claim: Claim, box: FloatArray) -> Claim:
        """Let a box and a track's memories decide its mask together, unless they were better alone."""
        candidates = [*claim.window.decode(box), claim.logits]
        return _best(replace(claim, logits=logits, box=box, is_prompted=True) for logits in candidates)

    def is_stranger(self, claim: Claim) -> bool:
        """Return whether a hidden track claims another object, as it is apt to once its own is gone."""
        track = claim.track
        return track.is_hidden and not (claim.mask.area and track.looks_like(self.frame.image, claim.mask))

    def without_duplicates(self, claims: Sequence[Claim]) -> list[Claim]:
        return without_duplicates(claims, self.settled, self.config.duplicate_overlap)

    def commit(self, claims: Sequence[Claim]) -> list[ActiveTrack]:
        """Return the tracks with their masks in this frame, and with a memory of each good one."""
        return [track for track in map_in_lockstep(partial(self._commit, claims), claims) if track]

    def _commit(self, claims: Sequence[Claim], claim: Claim) -> ActiveTrack | None:
        logits, mask = uncontested(claim, claims, self.settled)
        if (mask := mask.cleaned(self.config.speck_share)).area < MIN_AREA:
            return None
        quality = claim.quality * min(mask.area / claim.mask.area, 1)
        track = claim.track.seen(self.frame, mask, quality, self.config)
        if quality < self.config.min_memory_quality and track.memories:
            return track
        is_anchor = not track.memories or (claim.is_prompted and is_isolated(claim, claims, self.settled))
        memory = claim.window.memorize(logits.hardened() if is_anchor else logits)
        return track.remembering(memory, is_anchor, self.config)

    def _recall_further(self, claims: Sequence[Claim]) -> list[Claim | None]:
        """Recall some objects again, each in a wider window around its claim."""
        regions = [
            box_around(box_centre(claim.logits.box), _WIDENING * box_size(claim.window.region))
            for claim in claims
        ]
        expected = [box_around(box_centre(claim.logits.box), claim.track.motion.size) for claim in claims]
        tracks = [claim.track for claim in claims]
        return map_in_lockstep(self._recall, tracks, self._encoder.windows(regions), expected)

    def _recall(self, track: ActiveTrack, window: VideoEmbedding, expected: FloatArray) -> Claim | None:
        """Return the best candidate of those that could be the object, if there is one."""
        window = window.attend(
            track.memories, box_centre(expected).clip(window.region[:2], window.region[2:])
        )
        candidates = (Claim(track, window, logits, expected) for logits in window.decode(None))
        plausible = list(filter(self._is_plausible, candidates))
        return _best(plausible) if plausible else None

    def _is_plausible(self, claim: Claim) -> bool:
        """Return whether a recalled mask is present enough, near enough and small enough to be the object."""
        track, logits, config = claim.track, claim.logits, self.config
        if logits.area < MIN_AREA:
            return False
        presence = logits.presence + config.continuity_logits * claim.continuity * claim.quality
        region = track.search_region(self.frame.time, config)
        growth = box_size(logits.box).prod() / box_size(claim.box).prod()
        return bool(
            presence > (config.return_presence if track.is_hidden else config.min_presence)
            and (abs(box_centre(logits.box) - box_centre(region)) <= box_size(region) / 2).all()
            and (growth <= _MAX_GROWTH or track.mask.is_truncated)
        )


def _best(claims: Iterable[Claim]) -> Claim:
    return max(claims, key=lambda claim: claim.score)


def _is_cut_off(claim: Claim) -> bool:
    """Return whether a mask touches an edge of its window that is no edge of the frame."""
    height, width = claim.mask.frame_shape
    region, cell = claim.window.region, claim.logits.cell_size.max()
    is_inner_edge = abs(region - np.array([0, 0, width, height])) > cell
    return bool((is_inner_edge & (abs(claim.logits.box - region) < cell / 2)).any())
