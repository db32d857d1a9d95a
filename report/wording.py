"""Sentences that the terminal and the page share."""

from ..model import Evaluation


def edges_text(scored: Evaluation) -> str:
    models = ", ".join(dict.fromkeys(scored.edge_models))
    return (", ".join(scored.edge_types) or "none") + (f" (word vectors from {models})" if models else "")


def cautions(scored: Evaluation) -> list[str]:
    """Reasons why the scores may be too high."""
    found = [
        f"NOT HELD OUT: the run or its ancestors trained on {score.images_trained_on:,} of the {score.images:,} "
        f"images in {name}."
        for name, score in scored.splits.items()
        if score.images_trained_on
    ]
    if scored.detector_trained_on_coco:
        found.append("The detector was trained on COCO, so it finds too much in COCO's pictures, such as RefCOCO's.")
    return found
