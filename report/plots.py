"""What all plots share. They use no pyplot, so they need no display and leave no global state."""

import io
import warnings
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ACCENT, MUTED = "#0b66c3", "#9aa3ad"
DOTS_PER_INCH = 130


def figure(width: float, height: float) -> "Figure":
    """In inches."""
    from matplotlib.figure import Figure

    return Figure((width, height), DOTS_PER_INCH, layout="constrained")


def png(drawing: "Figure") -> bytes:
    for axes in drawing.axes:
        axes.spines[[side for side in ("top", "right") if side in axes.spines]].set_visible(False)
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a script that the font lacks is drawn as boxes
        drawing.savefig(file, format="png")
    return file.getvalue()
