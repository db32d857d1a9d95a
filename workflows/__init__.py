"""What strings the stages together."""

from .ablation import ablate
from .demonstration import demo

__all__ = ["ablate", "demo"]
