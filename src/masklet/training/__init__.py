"""Training, distillation and fine-tuning, which share their data loading and one training loop."""

from masklet.training.distillation.distill import Distilled, distill
from masklet.training.finetuning.finetune import Tuned, finetune
from masklet.training.hevis.recipes import RECIPES, Recipe
from masklet.training.hevis.train import Trained, train

__all__ = ["RECIPES", "Distilled", "Recipe", "Trained", "Tuned", "distill", "finetune", "train"]
