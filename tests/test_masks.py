import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as coco

from masklet.structures.masks import Mask, Rle, centroids, run_lengths
from tests.builders import block, rle

bitmaps = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12))


@given(bitmaps)
def test_encoding_is_cocos_and_decodes_back(array):
    assert rle(array) == Rle.from_coco(coco.encode(np.asfortranarray(array, np.uint8)))
    assert np.array_equal(rle(array).to_array(), array)
    assert rle(array).area == rle(array).decode().area == array.sum()


@given(st.lists(st.lists(st.integers(0, 2**27), min_size=1, max_size=9), min_size=1, max_size=6))
def test_many_strings_decompress_at_once(all_runs):
    runs, starts, inside = run_lengths([Rle.from_runs(runs, 1, 1).counts for runs in all_runs])
    assert [part.tolist() for part in np.split(runs, starts[1:])] == all_runs
    assert inside.tolist() == [index % 2 == 1 for runs in all_runs for index in range(len(runs))]


@given(arrays(bool, (2, 7, 9)))
def test_set_operations_match_whole_arrays(pair):
    a, b = map(Mask.from_array, pair)
    assert a.intersection(b) == pair.all(0).sum()
    assert a.iou(b) == pair.all(0).sum() / max(pair.any(0).sum(), 1)
    assert np.array_equal(a.without(b).to_array(), pair[0] & ~pair[1])


@given(arrays(bool, (3, 5, 4)).filter(lambda masks: masks.any(axis=(1, 2)).all()))
def test_centroids_of_encoded_masks_are_those_of_their_pixels(stack):
    masks = list(map(Mask.from_array, stack))
    assert centroids([mask.encode() for mask in masks]) == pytest.approx(
        np.array([m.centroid for m in masks])
    )


def test_box_and_centroid_share_their_coordinates():
    mask = Mask.from_array(block(10, 4, 20, 8))
    assert mask.box == (10, 4, 20, 8)
    assert mask.centroid == pytest.approx((15, 6))
