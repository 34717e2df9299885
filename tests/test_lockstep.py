"""Objects that run in lockstep share a GPU's calls, and get what each would have got alone."""

import threading
import time

import numpy as np
import pytest
import torch

from masklet.models import ReidEmbedder, Sam2
from masklet.models.runtime.graphs import GraphSpec
from masklet.models.runtime.torch_backend import torch_graph
from masklet.structures.masks import Mask
from masklet.utils.lockstep import call_batched, map_in_lockstep
from masklet.utils.prefetch import run_behind
from tests import scenes, toy_checkpoints

IMAGE = scenes.scene(("red", 20, 10), ("green", 90, 60))


def test_calls_meet_in_batches_by_key_whatever_their_timing():
    batches = []

    def double(items):
        batches.append(items)
        return [2 * item for item in items]

    def job(number):
        time.sleep(0.003 * (7 - number))
        return (
            number if number == 4 else call_batched(double, "all", call_batched(double, number % 2, number))
        )

    assert map_in_lockstep(job, range(6)) == [0, 4, 8, 12, 4, 20]
    assert batches == [[0, 2], [1, 3, 5], [0, 2, 4, 6, 10]]


def test_many_objects_that_never_wait_take_two_threads():
    assert len(set(map_in_lockstep(lambda _: time.sleep(0.001) or threading.get_ident(), range(30)))) == 2


def test_an_error_in_a_job_or_in_a_batch_is_raised_and_leaves_none_waiting():
    with pytest.raises(ZeroDivisionError):
        map_in_lockstep(lambda number: call_batched(list, None, 1 / number), range(-2, 3))
    with pytest.raises(TypeError):
        map_in_lockstep(lambda number: call_batched(float, None, number), range(5))


def test_a_job_that_runs_behind_is_finished_when_preparing_the_next_fails():
    done = []

    def jobs():
        yield lambda: time.sleep(0.05) or done.append(1)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(run_behind(jobs()))
    assert done == [1]


@pytest.fixture
def linear_calls(monkeypatch):
    monkeypatch.setenv("MASKLET_BACKEND", "torch")
    calls, linear = [], torch.nn.functional.linear
    monkeypatch.setattr(torch.nn.functional, "linear", lambda *given: calls.append(1) or linear(*given))
    return calls


def assert_batched(function, items, linear_calls):
    map_in_lockstep(function, items)  # which checks the first batch
    linear_calls.clear()
    alone = list(map(function, items))
    calls_alone = len(linear_calls)
    linear_calls.clear()
    assert np.allclose(map_in_lockstep(function, items), alone, atol=1e-3)
    assert not np.allclose(alone[0], alone[1], atol=1e-3)
    assert len(linear_calls) * len(items) == calls_alone > 0


def test_sam2_encodes_prompts_memorizes_and_recalls_in_batches(tmp_path, linear_calls):
    segmenter = Sam2(toy_checkpoints.sam2(tmp_path))

    def recall(x):
        (window,) = segmenter.encode_regions(IMAGE, [(x, 0, x + 96, 96)], [(96, 96)])
        memory = window.memorize(window.decode(np.float32([x + 10, 10, x + 60, 70]))[0])
        logits = window.attend([memory] * 2, np.array([x + 40.0, 40])).decode(None)[0].logits
        return logits / abs(logits).max()

    assert_batched(recall, [0, 30, 70], linear_calls)


def test_crops_are_embedded_in_batches(tmp_path, linear_calls):
    embedder = ReidEmbedder(toy_checkpoints.dinov2(tmp_path))
    masks = [Mask.from_array(scenes.pixels_of(IMAGE, colour)) for colour in ("red", "green")]
    assert_batched(lambda mask: embedder(IMAGE, mask), masks, linear_calls)


@pytest.mark.parametrize(
    "forward", [lambda _, x, y: (x * y.item(),), lambda _, x: (x / x.sum(),)], ids=["raises", "is wrong"]
)
def test_a_graph_that_cannot_be_batched_runs_one_call_at_a_time(forward, caplog):
    graph = torch_graph(torch.nn.Identity(), GraphSpec("odd", forward), "cpu")
    inputs = [[np.float32([x])] * (forward.__code__.co_argcount - 1) for x in (2, 3)]
    assert map_in_lockstep(lambda each: graph(*each), inputs) == [graph(*each) for each in inputs]
    assert "one object at a time" in caplog.text
