"""Training and scoring. Importing this package does not import torch; the first real work does."""

from .comparison import Ablation
from .evaluation import Evaluation, SplitScore, evaluate
from .importing import ImportResult, import_checkpoint
from .recipes import RECIPES, Recipe
from .training import TrainingResult, train

__all__ = [
    "RECIPES",
    "Ablation",
    "Evaluation",
    "ImportResult",
    "Recipe",
    "SplitScore",
    "TrainingResult",
    "evaluate",
    "import_checkpoint",
    "train",
]
