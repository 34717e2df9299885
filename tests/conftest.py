import os

import pytest
from hypothesis import settings

from masklet.cli import main
from masklet.networks.telemetry import quiet_hub
from masklet.pipeline import running
from tests import scenes

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
quiet_hub()  # some tests import transformers themselves


@pytest.fixture
def data(request):
    """The folder of annotated footage that docs/development.md describes."""
    if not (folder := os.environ.get("MASKLET_TEST_DATA")):
        pytest.skip("MASKLET_TEST_DATA does not name a folder of annotated footage")
    return request.config.invocation_params.dir / folder  # tests may change directory


@pytest.fixture
def toy_networks(monkeypatch):
    """Networks that understand the coloured blocks of `scenes`, so that all else runs for real, quickly."""
    for name in ("Detector", "Segmenter", "Classifier", "Embedder"):
        monkeypatch.setattr(running, name, getattr(scenes, name))


@pytest.fixture
def cli(capsys):
    """Runs the command, and gives its exit status, standard output and standard error."""

    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return call
