"""A module per kind of edge. Each has `TYPES`, its `EdgeType`s by name."""

from ..errors import UserError, listing
from ..plugins import modules_with
from .base import EdgeType, Ingredients, View

__all__ = ["EDGE_TYPES", "EdgeType", "Ingredients", "View", "edge_type"]

EDGE_TYPES: dict[str, EdgeType] = {
    name: kind for module in modules_with("TYPES", __name__) for name, kind in module.TYPES.items()
}


def edge_type(name: str) -> EdgeType:
    if name not in EDGE_TYPES:
        raise UserError(f"Unknown edge type {name!r}. The types are: {listing(list(EDGE_TYPES))}.")
    return EDGE_TYPES[name]
