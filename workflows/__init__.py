"""What strings the stages together."""

from .ablation import ablate
from .demonstration import demo
from .explaining import explain
from .prediction import predict
from .predictor import Predictor
from .reporting import report
from .serving import serve

__all__ = ["Predictor", "ablate", "demo", "explain", "predict", "report", "serve"]
