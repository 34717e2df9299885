"""Fine-tuning the staged method's three trained stages, as the 2019 winner did (§3)."""

from masklet.training.tuning.running import Tuned, finetune

__all__ = ["Tuned", "finetune"]
