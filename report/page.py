"""One self-contained HTML page for a run or an ablation. It has no script, and fetches nothing."""

import base64
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..model import Ablation, Evaluation
from ..model.task_names import recipes_of
from ..pipeline.corpus import REFER
from . import ablation
from .breakdown import Record, break_down
from .drawing import BLUE, GREEN, RED, Mark, draw
from .plots import figure, png
from .wording import cautions, edges_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from PIL.Image import Image

THUMBNAIL_SIDE = 380
MAX_CURVE_POINTS = 300

Metrics = list[dict[str, float]]
Pictures = Callable[[str, Sequence[float]], "Image | None"]
"""From a file name and the annotated size, the picture if it can be had."""


@dataclass(frozen=True)
class Report:
    path: str
    title: str
    pictures_missing: int
    """Examples in the gallery that are drawn on a blank."""


def render(
    title: str,
    scored: Evaluation,
    recipe: dict[str, Any],
    curves: dict[str, Metrics],
    pictures: Pictures,
    study: Ablation | None = None,
) -> tuple[str, int]:
    """The page, and how many of its pictures are blanks. With a `study`, `scored` is its best row's run."""
    thumbnails = Thumbnails(pictures)

    def thumbnail(record: Record) -> str:
        marks = [
            Mark(record["target"], BLUE, is_faint=record["hit"]),
            Mark(record["box"], GREEN if record["hit"] else RED),
        ]
        return thumbnails(record["file_name"], record["image_size"], marks)

    page = fill(
        "page.html",
        title=title,
        scored=scored,
        edges=edges_text(scored),
        cautions=cautions(scored),
        recipe=recipe,
        curves=curves_picture(curves, REFER),
        breakdowns={split: break_down(Path(score.predictions)) for split, score in scored.splits.items()},
        thumbnail=thumbnail,
        colours={"target": BLUE, "hit": GREEN, "miss": RED},
        study=study
        and {
            "conditions": ablation.conditions(study),
            "cells": ablation.cells(study),
            "method": ablation.METHOD,
            "plot": _inline("png", png(ablation.plot(study))),
        },
    )
    return page, thumbnails.blanks


class Thumbnails:
    def __init__(self, pictures: Pictures) -> None:
        self.pictures, self.blanks = pictures, 0

    def __call__(self, file_name: str, size: Sequence[float] = (), marks: Sequence[Mark] = ()) -> str:
        picture, file = self.pictures(file_name, size), io.BytesIO()
        self.blanks += picture is None
        draw(picture, size or (1, 1), marks, THUMBNAIL_SIDE).save(file, "jpeg", quality=85, subsampling=0)
        return _inline("jpeg", file.getvalue())


def fill(template: str, **values: Any) -> str:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    loader = FileSystemLoader(Path(__file__).parent)
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return templates.get_template(template).render(**values)


def curves_picture(curves: dict[str, Metrics], task: str) -> str | None:
    return _inline("png", png(_curves(curves, recipes_of(task)["default"].metric))) if any(curves.values()) else None


def _inline(format: str, data: bytes) -> str:
    return f"data:image/{format};base64,{base64.b64encode(data).decode()}"


def _curves(curves: dict[str, Metrics], metric: str) -> "Figure":
    drawing = figure(9, 3.2)
    losses, accuracies = drawing.subplots(1, 2)
    for metrics in curves.values():
        steps = [line for line in metrics if "loss" in line]
        size = max(-(-len(steps) // MAX_CURVE_POINTS), 1)
        chunks = [steps[start : start + size] for start in range(0, len(steps), size)]
        means = [sum(line["loss"] for line in chunk) / len(chunk) for chunk in chunks]
        [drawn] = losses.plot([chunk[-1]["step"] for chunk in chunks], means, "-" if len(chunks) > 1 else "o", lw=1.2)
        epochs = [line for line in metrics if "val_score" in line]
        points = [line["step"] for line in epochs], [line["val_score"] for line in epochs]
        accuracies.plot(*points, "o-", color=drawn.get_color(), markersize=4)
    for axes in (losses, accuracies):
        axes.xaxis.get_major_locator().set_params(integer=True)
    accuracies.set_visible(any("val_score" in line for metrics in curves.values() for line in metrics))
    losses.set(xlabel="Step", ylabel="Training loss" + ", each of its recipe's kind" * (len(curves) > 1))
    accuracies.set(xlabel="Step", ylabel=f"val {metric}")
    if len(curves) > 1:
        legend = drawing.legend(accuracies.lines, list(curves), loc="outside right center", frameon=False, fontsize=8)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return drawing
