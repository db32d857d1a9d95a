"""Results as people read them."""

from .terminal import describe

__all__ = ["describe"]
