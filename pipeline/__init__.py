"""The offline stages, which do once everything that does not depend on trainable weights."""

from .candidates import Coverage
from .edges import EdgesResult, build_edges
from .errors import UserError
from .regions import RegionsResult, extract_rois
from .vectors import VectorsResult, embed

__all__ = [
    "Coverage",
    "EdgesResult",
    "RegionsResult",
    "UserError",
    "VectorsResult",
    "build_edges",
    "embed",
    "extract_rois",
]
