"""Training: from annotations to examples, the one training loop, and the tasks that it runs."""

from masklet.training.distillation.distill import Distilled, distill
from masklet.training.finetuning.finetune import Tuned, finetune
from masklet.training.hevis.recipes import RECIPES, Recipe
from masklet.training.hevis.train import Trained, train

__all__ = ["RECIPES", "Distilled", "Recipe", "Trained", "Tuned", "distill", "finetune", "train"]
