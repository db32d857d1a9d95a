"""What strings the stages together."""

from .demonstration import demo

__all__ = ["demo"]
