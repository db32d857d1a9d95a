"""`eval`: score a run on some splits, and save every prediction."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..pipeline.candidates import coverage, percent
from ..pipeline.corpus import REFER
from ..pipeline.edge_types import edge_type
from ..pipeline.errors import UserError
from ..pipeline.progress import log
from ..pipeline.workspace import Workspace, as_list
from .data import Data
from .oscar.evaluation import TaskEvaluation, evaluate_task
from .oscar.options import ScoringOptions
from .ranks import Ranks
from .refer.scoring import Choices, outcomes, prediction_records
from .runs import Run
from .score_files import ScoreFiles
from .selection import images_among
from .task_names import choose_task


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


def evaluate(
    run: str | Path | None = None,
    *,
    splits: Sequence[str] = ("val",),
    regions: str | None = None,
    beams: int | None = None,
    sample: bool = False,
    constrained: bool = False,
    metrics: Sequence[str] = (),
    shortlist: int | None = None,
    workdir: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
    workers: int | None = None,
) -> Evaluation | TaskEvaluation:
    """Score a run's best checkpoint, by default the latest run's, on the workspace's data."""
    workspace = Workspace(workdir)
    scored = Run.find(workspace, run)
    choose_task(workspace.corpus(), scored.task())
    options = ScoringOptions(
        beams=beams, sample=sample, constrained=constrained, metrics=as_list(metrics), shortlist=shortlist
    )
    options.check(scored.task())
    data = Data.for_run(workspace, scored, regions)
    splits = as_list(splits)
    if not splits:
        raise UserError("Give at least one split to score.")
    for split in splits:
        data.require(split)
    scored.require_best()
    if not scored.result.exists():
        log.info("The run %s is unfinished; scoring its best epoch so far.", scored.name)
    files = {split: ScoreFiles(workspace, scored, split, options.suffix()) for split in splits}
    if scored.task() == REFER:
        return _evaluate_refer(scored, data, files, device, precision, workers)
    return evaluate_task(scored, data, files, options, device, precision, workers)


def _evaluate_refer(
    scored: Run, data: Data, files: dict[str, ScoreFiles], device: str, precision: str, workers: int | None
) -> Evaluation:
    ranks, splits = Ranks.from_environment(), list(files)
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
    scores = {
        split: SplitScore(**saved, predictions=str(own.predictions))
        for split, own in files.items()
        if (saved := own.read(inputs))
    }

    # Processes could disagree about what is saved, and one would then wait for ever.
    if missing := [split for split in splits if split not in scores or ranks.count > 1]:
        from ..pipeline.hardware import Hardware
        from .refer.session import ReferSession

        hardware = Hardware.choose(device, precision)
        for split, choices in ReferSession(data, hardware, ranks, workers).choose_with(scored, missing).items():
            scores[split] = _score(data, scored, split, choices, hardware.precision, files[split].predictions)
            if ranks.leads:
                files[split].write_predictions(prediction_records(data, split, choices))
                figures = {name: value for name, value in asdict(scores[split]).items() if name != "predictions"}
                files[split].write_score(inputs, heading, figures)
    return Evaluation(**heading, splits={split: scores[split] for split in splits})


def _score(data: Data, run: Run, split: str, choices: Choices, precision: str, predictions: Path) -> SplitScore:
    judged, limits = outcomes(data, split, choices), coverage(data.corpus, data.regions)[split]
    return SplitScore(
        accuracy=judged.accuracy,
        interval=list(judged.interval()),
        exact=percent(judged.exact.mean()),
        chance=limits.chance,
        ceiling=limits.ceiling,
        examples=len(judged.hits),
        images=len(set(judged.images.tolist())),
        images_trained_on=images_among(data, split, run.images()),
        precision=precision,
        predictions=str(predictions),
    )
