"""Training: from annotations to clips, the one training loop, and HEVis as a task for it."""

from masklet.training.recipes import RECIPES, Recipe
from masklet.training.running import Trained, train

__all__ = ["RECIPES", "Recipe", "Trained", "train"]
