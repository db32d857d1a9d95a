"""Training and scoring. Importing this package does not import torch; the first real work does."""

from .evaluation import evaluate
from .importing import ImportResult, import_checkpoint
from .inventory import Status, status
from .metrics.result_files import Scores, score
from .oscar.evaluation import TaskEvaluation
from .predictions import Answer, Candidate, Matches, Predictions, Replies, Reply
from .refer.comparison import Ablation
from .refer.evaluation import Evaluation, SplitScore
from .refer.recipes import RECIPES, Recipe
from .training import TrainingResult, train

__all__ = [
    "RECIPES",
    "Ablation",
    "Answer",
    "Candidate",
    "Evaluation",
    "ImportResult",
    "Matches",
    "Predictions",
    "Recipe",
    "Replies",
    "Reply",
    "Scores",
    "SplitScore",
    "Status",
    "TaskEvaluation",
    "TrainingResult",
    "evaluate",
    "import_checkpoint",
    "score",
    "status",
    "train",
]
