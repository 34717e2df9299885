"""What the detector adds to a keyframe: it confirms tracks, corrects their masks, and starts new ones."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from masklet.config import TrackingConfig
from masklet.structures.arrays import BoolArray, FloatArray
from masklet.structures.boxes import box_iou, box_ious
from masklet.structures.detections import STRONG, Detections
from masklet.trackers.memory.active_track import ActiveTrack, same_kind
from masklet.trackers.memory.claims import Claim
from masklet.trackers.memory.engine import FrameEngine
from masklet.utils.lockstep import map_in_lockstep

_SAME_BOX_IOU = 0.5
_AVERAGED_PASSES = 5  # of the detector, in a track's running confidence


def associate(
    engine: FrameEngine,
    tracks: Sequence[ActiveTrack],
    recalled: Sequence[Claim],
    found: Detections,
    new_ids: Iterator[int],
) -> tuple[list[Claim], dict[int, int]]:
    """Return the claims as the detections change them, and by id the row of each track's detection.

    `tracks` are all that are alive: those that were `recalled`, those that are settled, and the hidden ones.
    """
    claims = {claim.track.id: claim for claim in recalled}
    settled = {track.id: np.array(track.mask.box, float) for track in engine.settled}
    seen = settled | {id: claim.logits.box for id, claim in claims.items()}
    rows = _match_in_stages(tracks, seen, found, engine)

    def new_track(row: int) -> ActiveTrack:
        rows[id := next(new_ids)] = row
        return ActiveTrack.expected_in(engine.frame, id, found.boxes[row], found.class_scores[row])

    boxes = {
        id: found.boxes[row]
        for id, row in rows.items()
        if id not in settled and found.confidences[row] >= STRONG
    }
    ids = [id for id in boxes if id in claims]
    corrected = map_in_lockstep(lambda id: engine.correct(claims[id], boxes[id]), ids)
    claims |= zip(ids, corrected, strict=True)
    fitting = {id for id in ids if box_iou(claims[id].logits.box, boxes[id]) >= _SAME_BOX_IOU}
    afresh = [track for track in tracks if track.id in boxes.keys() - fitting]  # memory is no help to these
    is_repeat = box_ious(found.boxes, found.boxes[list(rows.values())]) > engine.config.duplicate_overlap
    may_start = (found.confidences >= engine.config.start_confidence) & ~is_repeat.any(axis=1)
    afresh += map(new_track, _free_rows(may_start, rows.values()))

    for claim in engine.prompt(afresh, found.boxes[[rows[track.id] for track in afresh]]):
        if engine.is_stranger(claim):
            claim = replace(claim, track=new_track(rows.pop(claim.track.id)))
        undetected = [each for id, each in claims.items() if id not in rows]
        if not claim.track.memories and (part := _part_of(claim, undetected, engine.config)):
            rows[part.track.id] = rows.pop(claim.track.id)
            claims[part.track.id] = replace(claim, track=part.track)
        elif claim.track.id not in claims or claim.score > claims[claim.track.id].score:
            claims[claim.track.id] = claim
    if found.masks:
        claims |= {id: claims[id].redrawn(found.masks[rows[id]]) for id in claims.keys() & rows.keys()}
    return engine.without_duplicates(list(claims.values())), rows


def _part_of(whole: Claim, claims: Sequence[Claim], config: TrackingConfig) -> Claim | None:
    """Return the largest claim of its kind that lies within a mask. Memory may shrink to an object's part."""
    parts = [
        claim
        for claim in claims
        if claim.track.is_kin(whole.track)
        and claim.mask.intersection(whole.mask) > config.duplicate_overlap * claim.mask.area
    ]
    return max(parts, key=lambda claim: claim.mask.area, default=None)


def _match_in_stages(
    tracks: Sequence[ActiveTrack], seen: Mapping[int, FloatArray], found: Detections, engine: FrameEngine
) -> dict[int, int]:
    """Match strong detections to where tracks were `seen`, then to where expected, and then weak ones."""
    expected = {track.id: track.motion.predict(engine.frame.time) for track in tracks}
    is_strong, match_iou = found.confidences >= STRONG, engine.config.match_iou
    stages = (seen, is_strong, match_iou), (expected, is_strong, match_iou), (seen, ~is_strong, _SAME_BOX_IOU)
    rows: dict[int, int] = {}
    for boxes, is_eligible, min_iou in stages:
        free = _free_rows(is_eligible, rows.values())
        unmatched = [track for track in tracks if track.id in boxes and track.id not in rows]
        matches = hungarian_match(unmatched, [boxes[t.id] for t in unmatched], found[free], min_iou)
        rows |= {id: free[row] for id, row in matches.items()}
    return rows


def _free_rows(is_eligible: BoolArray, taken: Iterable[int]) -> list[int]:
    return sorted(set(np.flatnonzero(is_eligible).tolist()).difference(taken))


def hungarian_match(
    tracks: Sequence[ActiveTrack], boxes: Sequence[FloatArray], found: Detections, min_iou: float
) -> dict[int, int]:
    """Return the row of each matched track's detection, by the IoU of their boxes.

    The detector's classes waver, so a box of another kind may match too, but its IoU counts half.
    """
    ious = box_ious(np.reshape(boxes, (-1, 4)), found.boxes)
    for i, row in np.argwhere(ious > min_iou):
        ious[i, row] *= 1 if same_kind(tracks[i].class_scores, found.class_scores[row]) else 0.5
    weights = np.where(ious > min_iou, ious * (1 + found.confidences), 0)
    pairs = zip(*linear_sum_assignment(weights, maximize=True), strict=True)
    return {tracks[i].id: int(row) for i, row in pairs if weights[i, row]}


def credited(track: ActiveTrack, detection: Detections | None, config: TrackingConfig) -> ActiveTrack:
    """Return a track after a pass of the detector, which gave it one detection or none.

    Each pass costs it the time between passes, and a sure detection of its kind with a good mask earns it
    three times that. So memory holds what the detector half knows, and soon lets go of a false positive.
    """
    confidence, passes = 0.0, min(track.num_detections + 1, _AVERAGED_PASSES)
    if detection is not None:
        scores = detection.class_scores[0]
        confidence = float(detection.confidences[0]) * same_kind(track.class_scores, scores)
        track = replace(
            track, class_scores=track.class_scores + scores, num_detections=track.num_detections + 1
        )
    credit = track.credit_seconds + config.detection_gap_seconds * (3 * confidence * track.quality - 1)
    return replace(
        track,
        confidence=track.confidence + (confidence - track.confidence) / passes,
        credit_seconds=min(credit, config.max_undetected_seconds),
    )
