"""What strings the stages together."""

from .ablation import ablate
from .demonstration import demo
from .describer import Describer
from .explaining import explain
from .feature_space import plot_features
from .given import Given
from .prediction import predict
from .predictor import Predictor
from .reporting import report
from .searching import search
from .serving import serve

__all__ = [
    "Describer",
    "Given",
    "Predictor",
    "ablate",
    "demo",
    "explain",
    "plot_features",
    "predict",
    "report",
    "search",
    "serve",
]
