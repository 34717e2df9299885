import os
from dataclasses import replace
from functools import partial

import pytest
from hypothesis import settings

from masklet.cli import main
from masklet.utils.telemetry import import_hub
from tests import toys

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
import_hub()  # some tests import transformers themselves


@pytest.fixture
def data(request):
    """The folder of annotated footage that docs/development.md describes."""
    if not (folder := os.environ.get("MASKLET_TEST_DATA")):
        pytest.skip("MASKLET_TEST_DATA does not name a folder of annotated footage")
    return request.config.invocation_params.dir / folder  # tests may change directory


@pytest.fixture
def real_cli(capsys):
    """Runs the command, and gives its exit status, standard output and standard error."""

    def call(*arguments, **models):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments], **models)
        return stop.value.code, *capsys.readouterr()

    return call


@pytest.fixture
def cli(real_cli):
    """As `real_cli`, with toy models in place of the default ones."""
    return partial(real_cli, **toys.models())


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def quick_training(folder, monkeypatch):
    """Two steps of a tiny network stand for any recipe and any length."""
    from masklet.training import RECIPES
    from masklet.training.engine.trainer import Trainer
    from tests import toy_models

    recipe = replace(toy_models.tiny_recipe(folder / "encoder"), steps=2)
    for name in RECIPES:
        monkeypatch.setitem(RECIPES, name, recipe)
    monkeypatch.setenv("MASKLET_PRECISION", "f32")  # Accelerate keeps one precision for a whole process
    monkeypatch.setattr(Trainer, "steps_in", lambda *_: 2)
    monkeypatch.setenv("MASKLET_BACKEND", "torch")
