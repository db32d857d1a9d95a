"""Training and scoring. Importing this package does not import torch; the first real work does."""

from .answers import Answer, Candidate, Predictions
from .comparison import Ablation
from .evaluation import Evaluation, SplitScore, evaluate
from .importing import ImportResult, import_checkpoint
from .inventory import Status, status
from .recipes import RECIPES, Recipe
from .training import TrainingResult, train

__all__ = [
    "RECIPES",
    "Ablation",
    "Answer",
    "Candidate",
    "Evaluation",
    "ImportResult",
    "Predictions",
    "Recipe",
    "SplitScore",
    "Status",
    "TrainingResult",
    "evaluate",
    "import_checkpoint",
    "status",
    "train",
]
