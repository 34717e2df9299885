"""The recipes for HEVis: its architecture and its training hyperparameters."""

from dataclasses import dataclass
from typing import Any

from masklet.trackers.hevis import Architecture
from masklet.trackers.hevis.flows import FlowLayout


@dataclass(frozen=True)
class Recipe:
    """The architecture and the hyperparameters with which `train` trains HEVis.

    The defaults are the paper's (§3.4). What that leaves open is as in STEm-Seg, whose protocol it follows.
    To change a recipe, use `dataclasses.replace` on one of `RECIPES`.
    """

    name: str = "paper"
    encoder: str = "facebook/detr-resnet-50"
    """A checkpoint with a ResNet in it, whose layout replaces the architecture's `backbone`."""
    architecture: Architecture = Architecture()  # noqa: RUF009
    flows: FlowLayout | None = FlowLayout()  # noqa: RUF009
    size: int = 352
    """The short side, in pixels, at which the network sees a frame."""

    span: int = 9
    """A clip's frames are spread evenly over at most this many frames of video."""
    jitter: float = 0.0
    """How far a clip of video is moved, zoomed and brightened, as a share. Above 0 it may be mirrored too."""
    paste: float = 1.0
    """The probability that a clip with one object gets a copy of it, so that there are two to tell apart."""
    recolour: float = 0.0
    """The probability that a clip's objects are recoloured, so that a few stand for all of their class."""

    batch: int = 32
    """The clips in a step. They go through the network one at a time, so memory doesn't grow with it."""
    steps: int | None = 26_000
    """The length of training, unless the user gives steps or minutes. None means `DEFAULT_MINUTES`."""
    flows_first: float = 2 / 26
    """The share of the steps, at the start, in which only the flows learn."""
    optimiser: str = "sgd"
    """`sgd`, with a rate that decays exponentially to a hundredth; or `muon`, with one that falls to 0."""
    rate: float = 5e-4
    weight_decay: float = 1e-4

    overlap: int = 4
    """How many frames consecutive clips share at inference, under dense sampling."""
    sampling: str = "sparse"
    """How the model samples clips by default: `dense`, `sparse` or `keyframes`."""
    multi_scale: bool = True
    """Whether the model runs at three scales by default."""

    def to_json(self) -> dict[str, Any]:
        """Return the recipe as a model's config stores it, to recognise a finished model by."""
        flows = self.flows and {
            "steps": self.flows.steps,
            "levels": self.flows.levels,
            "conditioned": self.flows.conditioned,
            "width": self.flows.width,
            "pyramid": self.flows.pyramid,
        }
        return {
            "name": self.name,
            "encoder": self.encoder,
            "architecture": self.architecture.to_json(),
            "flows": flows,
            "size": self.size,
            "span": self.span,
            "jitter": self.jitter,
            "paste": self.paste,
            "recolour": self.recolour,
            "batch": self.batch,
            "steps": self.steps,
            "flows_first": self.flows_first,
            "optimiser": self.optimiser,
            "rate": self.rate,
            "weight_decay": self.weight_decay,
            "overlap": self.overlap,
            "sampling": self.sampling,
            "multi_scale": self.multi_scale,
        }


DEFAULT_MINUTES = 20

RECIPES = {
    "paper": Recipe(),
    "small": Recipe(
        name="small",
        encoder="timm/resnet18.a1_in1k",
        architecture=Architecture(pyramid=32, channels=(16, 32, 48, 48), frames=4),
        flows=FlowLayout(steps=2, width=8, pyramid=8),
        size=192,
        span=13,
        jitter=0.1,
        paste=0.15,
        batch=1,
        steps=None,
        flows_first=0.02,
        optimiser="muon",
        rate=0.025,
        weight_decay=0.01,
        overlap=1,
        multi_scale=False,
    ),
}
