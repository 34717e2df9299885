"""Training: from annotations to examples, the one training loop, and the tasks that it runs."""

from masklet.training.distilling import Distilled, distill
from masklet.training.recipes import RECIPES, Recipe
from masklet.training.running import Trained, train
from masklet.training.tuning import Tuned, finetune

__all__ = ["RECIPES", "Distilled", "Recipe", "Trained", "Tuned", "distill", "finetune", "train"]
