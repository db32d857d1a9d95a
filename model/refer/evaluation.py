"""`eval` for referring expressions."""

from dataclasses import dataclass
from typing import Any

from ...pipeline.candidates import coverage
from ...pipeline.edge_types import edge_type
from ...pipeline.figures import percent
from ..data import Data
from ..ranks import Ranks
from ..runs import Run
from ..score_files import ScoreFiles, scores_of
from ..selection import images_among
from .scoring import Choices, outcomes, prediction_records


@dataclass(frozen=True)
class SplitScore:
    """Percentages of the split's sentences."""

    accuracy: float
    """The chosen box has an IoU of at least 0.5 with the target."""
    interval: list[float]
    """The accuracy's 95% interval, resampled by image."""
    exact: float
    """The chosen box is the target's own."""
    chance: float
    ceiling: float
    examples: int
    images: int
    images_trained_on: int
    """How many of them the run or its ancestors trained on. Any make the score too high."""
    precision: str
    predictions: str
    """The path of a JSON Lines file with a record per sentence."""


@dataclass(frozen=True)
class Evaluation:
    run: str
    dataset: str
    boxes: str
    """Where the candidate boxes came from."""
    detector_trained_on_coco: bool
    """If so it has seen RefCOCO's pictures, val and test too, and scores on them are too high."""
    names: str
    """Where their category names came from, or "unused" if the model does not see them."""
    backbone: str
    edge_models: list[str]
    edge_types: list[str]
    splits: dict[str, SplitScore]


def evaluate_refer(
    scored: Run, data: Data, files: dict[str, ScoreFiles], device: str, precision: str, workers: int | None
) -> Evaluation:
    ranks = Ranks.from_environment()
    sources, architecture = data.sources(), scored.architecture()
    boxes = sources["regions"]["boxes"]
    edges_read_names = not all(edge_type(edges["type"]).reads_crops for edges in sources["edges"])
    heading: dict[str, Any] = {
        "run": scored.name,
        "dataset": sources["dataset"],
        "boxes": boxes,
        "detector_trained_on_coco": sources["regions"].get("trained_on_coco", False),
        "names": boxes if architecture.tags or edges_read_names else "unused",
        "backbone": sources["regions"]["backbone"],
        "edge_models": [edges["model"] for edges in sources["edges"] if edges["model"]],
        "edge_types": [edges["type"] for edges in sources["edges"]],
    }
    inputs = ScoreFiles.inputs(scored, data, device, precision)

    def compute(splits: list[str]) -> dict[str, dict[str, Any]]:
        from ...pipeline.hardware import Hardware
        from .session import ReferSession

        hardware, scores = Hardware.choose(device, precision), {}
        for split, choices in ReferSession(data, hardware, ranks, workers).choose_with(scored, splits).items():
            scores[split] = _figures(data, scored, split, choices) | {"precision": hardware.precision}
            if ranks.leads:
                files[split].write_predictions(prediction_records(data, split, choices))
                files[split].write_score(inputs, heading, scores[split])
        return scores

    scores = scores_of(files, inputs, compute)
    return Evaluation(**heading, splits={split: SplitScore(**own) for split, own in scores.items()})


def _figures(data: Data, run: Run, split: str, choices: Choices) -> dict[str, Any]:
    judged, limits = outcomes(data, split, choices), coverage(data.corpus, data.regions)[split]
    return {
        "accuracy": judged.accuracy,
        "interval": list(judged.interval()),
        "exact": percent(judged.exact.mean()),
        "chance": limits.chance,
        "ceiling": limits.ceiling,
        "examples": len(judged.hits),
        "images": len(set(judged.images.tolist())),
        "images_trained_on": images_among(data, split, run.images()),
    }
