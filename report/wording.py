"""Sentences that the terminal and the page share."""

from ..model import Evaluation, TaskEvaluation
from ..model.metrics import Figures

FEW_IMAGES = 20
_NOT_FIGURES = "task", "by_type", "predictions", "submission", "precision", "images_trained_on"


def edges_text(scored: Evaluation) -> str:
    models = ", ".join(dict.fromkeys(scored.edge_models))
    return (", ".join(scored.edge_types) or "none") + (f" (word vectors from {models})" if models else "")


def cautions(scored: Evaluation) -> list[str]:
    """Reasons why the scores may mislead."""
    found = [
        f"NOT HELD OUT: the run or its ancestors trained on {score.images_trained_on:,} of the {score.images:,} "
        f"images in {name}."
        for name, score in scored.splits.items()
        if score.images_trained_on
    ]
    found += [
        f"With so few images in {name} ({score.images}), its interval cannot be trusted."
        for name, score in scored.splits.items()
        if score.images < FEW_IMAGES
    ]
    if scored.detector_trained_on_coco:
        found.append("The detector was trained on COCO, so it finds too much in COCO's pictures, such as RefCOCO's.")
    return found


def task_cautions(scored: TaskEvaluation) -> list[str]:
    return [
        f"NOT HELD OUT: the run or its ancestors trained on {score['images_trained_on']:,} of the images in {name}."
        for name, score in scored.splits.items()
        if score["images_trained_on"]
    ]


def figure_rows(by_split: dict[str, Figures]) -> list[list[str]]:
    """A row for each figure, and a column for each split and for each kind of example in it."""
    columns = {}
    for split, figures in by_split.items():
        columns |= {split: figures} | {f"{split}: {kind}": own for kind, own in figures.get("by_type", {}).items()}
    names = dict.fromkeys(name for own in columns.values() for name in own if name not in _NOT_FIGURES)
    return [["", *columns], *([name, *(_cell(own.get(name)) for own in columns.values())] for name in names)]


def _cell(value: object) -> str:
    return f"{value:.2f}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else str(value or "")
