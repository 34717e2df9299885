"""A tiny HEVis recipe on random weights, and annotated footage of coloured blocks for it to learn."""

from dataclasses import replace

import numpy as np
import safetensors.torch
import torch
from PIL import Image

import masklet
from masklet.formats.davis import PALETTE
from masklet.trackers.hevis import Architecture, Backbone
from masklet.trackers.hevis.encoder import FrozenNorm, ResNet
from masklet.trackers.hevis.flows import FlowLayout
from masklet.training import RECIPES
from tests import builders, scenes

BACKBONE = Backbone((1, 1, 1, 1), bottleneck=False, width=8)
ARCHITECTURE = Architecture(BACKBONE, pyramid=8, channels=(8, 8, 8, 8), frames=4)
FLOWS = FlowLayout(steps=1, levels=2, conditioned=2, width=4, pyramid=4)
TINY = replace(RECIPES["small"], architecture=ARCHITECTURE, flows=FLOWS, size=64)
LABELS = {"red": "ant", "blue": "bee"}


def tiny_recipe(folder):
    """Writes its encoder into the folder."""
    torch.manual_seed(0)
    resnet = ResNet(BACKBONE, 3, FrozenNorm)
    for weight in resnet.parameters():
        torch.nn.init.kaiming_normal_(weight)
    folder.mkdir(exist_ok=True)
    safetensors.torch.save_file(resnet.state_dict(), folder / "model.safetensors")
    return replace(TINY, encoder=str(folder))


def annotated(path, blocks_by_frame):
    """Saves the scenes as a video, and returns their true tracks."""
    frames = [scenes.scene(*blocks) for blocks in blocks_by_frame]
    drafts = [
        builders.track(id, [scenes.pixels_of(frame, colour) for frame in frames], label)
        for id, (colour, label) in enumerate(LABELS.items(), 1)
    ]
    shape, shown = frames[0].shape[:2], [builder for builder in drafts if builder.masks]
    tracks = builders.video(shown, len(frames), shape, path.stem, tuple(LABELS.values()))
    return tracks.with_video(replace(tracks.video, source=scenes.save(path, frames)))


def passing(path, length=20):
    """Two blocks that pass each other, one above the other."""
    xs = np.linspace(10, 160, length, dtype=int).tolist()
    return annotated(path, [[("red", x, 12), ("blue", 170 - x, 68)] for x in xs])


def data_set(folder, format="ytvis-annotations", **options):
    folder.mkdir(exist_ok=True)
    masklet.export(passing(folder / "passing.mp4"), folder / "set", format, images=True, **options)
    (folder / "passing.mp4").unlink()
    return folder / "set"


def voc(folder, classes=(15, 7)):
    rgb = scenes.scene(("red", 30, 40), ("blue", 120, 40))
    for name in ("JPEGImages", "SegmentationObject", "SegmentationClass"):
        (folder / name).mkdir(parents=True)
    Image.fromarray(rgb).save(folder / "JPEGImages/2007_1.jpg")
    for name, (red, blue) in (("SegmentationObject", (1, 2)), ("SegmentationClass", classes)):
        values = np.uint8(red * scenes.pixels_of(rgb, "red") + blue * scenes.pixels_of(rgb, "blue"))
        values[:8] = 255
        image = Image.fromarray(values)
        image.putpalette(PALETTE)
        image.save(folder / name / "2007_1.png")
    return folder
