"""Forest Path Cutting on worked examples, with UnOVOST's own similarity and no gate on links."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from masklet.linking.forest import cut_forest, grow_forest
from masklet.structures.tracks import Track


def solve(spans, vectors):
    widest = max(vectors) - min(vectors)

    def similarity(i, j):
        return 1 - abs(vectors[i] - vectors[j]) / widest if widest else 1

    candidates = [
        {j: similarity(j, i) for j, (_, end) in enumerate(spans) if end < start}
        for i, (start, _) in enumerate(spans)
    ]
    parents = grow_forest(candidates)
    return parents, cut_forest(parents, spans, similarity)


def test_first_worked_example():
    spans = [(0, 3), (0, 4), (5, 7), (6, 11), (9, 11), (9, 10)]
    parents, paths = solve(spans, [0, 10, 1, 9, 0.2, 3])
    assert parents == [None, None, 0, 1, 2, 2]
    assert paths == [[0, 2, 4], [1, 3], [5]]
    lengths = [sum(spans[i][1] - spans[i][0] + 1 for i in path) for path in paths]
    tracks = [Track(1, "", c, 0, 11, n, {}, {}) for c, n in zip([0.9, 0.8, 0.5], lengths, strict=True)]
    assert [round(track.saliency, 6) for track in tracks] == [9.0, 8.8, 1.0]


def test_second_worked_example_moves_more_than_once():
    assert solve([(0, 1), (3, 4), (6, 7), (9, 10)], [0, 1, 2, 0.1]) == ([None, 0, 1, 2], [[0, 1, 2, 3]])


def test_between_paths_of_one_length_the_weakest_link_decides():
    assert solve([(0, 3), (5, 8), (5, 8)], [0, 9, 1])[1] == [[0, 2], [1]]
    assert solve([(0, 3), (5, 8), (5, 8)], [0, 1, 9])[1] == [[0, 1], [2]]


def test_one_tracklet_is_one_track():
    assert solve([(0, 0)], [5]) == ([None], [[0]])


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 9), st.integers(0, 5)), min_size=1, max_size=15))
def test_every_tracklet_is_in_one_track_with_none_that_it_overlaps(tracklets):
    spans = [(start, start + length) for start, length, _ in sorted(tracklets)]
    _, paths = solve(spans, [vector for *_, vector in sorted(tracklets)])
    assert sorted(index for path in paths for index in path) == list(range(len(spans)))
    assert all(spans[a][1] < spans[b][0] for path in paths for a, b in pairwise(path))
