"""Pictures with boxes drawn on them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import cycle
from typing import TYPE_CHECKING, Any

from ..model import Answer

if TYPE_CHECKING:
    from PIL.Image import Image

# Okabe and Ito's colours, which stay apart for colour-blind readers.
GREEN, RED, BLUE, ORANGE, PINK, GREY = "#009e73", "#d55e00", "#0072b2", "#e69f00", "#cc79a7", "#5b6470"
SMALLEST_SIDE = 512  # a smaller picture is enlarged, to leave room for words
LABEL_LENGTH = 48


@dataclass(frozen=True)
class Mark:
    box: Sequence[float]
    colour: str
    label: str = ""
    is_faint: bool = False


def draw(picture: "Image | None", size: Sequence[float], marks: Sequence[Mark], side: int | None = None) -> "Image":
    """`size` is the width and height that the boxes are for, and `side` the result's longer one.

    With no picture, the boxes are drawn on a blank. Later marks lie on top.
    """
    from PIL import Image, ImageDraw

    width, height = picture.size if picture else size
    scale = (side or max(width, height, SMALLEST_SIDE)) / max(width, height)
    width, height = max(round(width * scale), 1), max(round(height * scale), 1)
    canvas = picture.resize((width, height)) if picture else Image.new("RGB", (width, height), "#e9ecef")
    pen, unit = ImageDraw.Draw(canvas), max(round(max(width, height) / 320), 1)
    font = _font(max(8 * unit, 12))
    scales = [width / size[0], height / size[1]] * 2
    boxes = [[value * scale for value, scale in zip(mark.box, scales, strict=True)] for mark in marks]
    for mark, box in zip(marks, boxes, strict=True):
        pen.rectangle(box, outline=mark.colour, width=unit if mark.is_faint else 2 * unit + 1)
    taken: list[tuple[float, float, float, float]] = []
    for mark, box in reversed(list(zip(marks, boxes, strict=True))):
        if label := _shortened(mark.label):
            long, tall = pen.textlength(label, font) + 4 * unit, font.size + 4 * unit
            left, top = max(min(box[0], width - long), 0), box[1] - tall if box[1] >= tall else box[1]
            while any(left < x2 and x1 < left + long and top < y2 and y1 < top + tall for x1, y1, x2, y2 in taken):
                top += tall
            taken.append((left, top, left + long, top + tall))
            pen.rectangle(taken[-1], fill=mark.colour)
            pen.text((left + 2 * unit, top + tall / 2), label, "white", font, anchor="lm")
    return canvas


def draw_answers(picture: "Image", answers: Sequence[Answer], size: Sequence[float] = ()) -> "Image":
    """Each phrase on its box."""
    colours = cycle([GREEN, BLUE, RED, PINK, ORANGE])
    by_box = defaultdict(lambda: next(colours))
    marks = [Mark(own.box, by_box[tuple(own.box)], own.phrase) for own in answers if own.box]
    return draw(picture, size or picture.size, marks[::-1])


def draw_ranking(picture: "Image", answer: Answer) -> "Image":
    """The best box, and its runners-up by rank."""
    marks = [Mark(other.box, GREY, str(rank), is_faint=True) for rank, other in enumerate(answer.runners_up, start=2)]
    return draw(picture, picture.size, marks + ([Mark(answer.box, GREEN, answer.phrase)] if answer.box else []))


def _shortened(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= LABEL_LENGTH else f"{text[: LABEL_LENGTH - 1]}…"


@lru_cache(maxsize=8)
def _font(size: int) -> Any:
    """matplotlib's DejaVu Sans, as Pillow's own font has no accents."""
    from matplotlib import get_data_path
    from PIL import ImageFont

    return ImageFont.truetype(f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf", size)
