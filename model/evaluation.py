"""`eval`: score a run on some splits, and save every prediction."""

from collections.abc import Sequence
from pathlib import Path

from ..pipeline.corpus import REFER
from ..pipeline.errors import UserError
from ..pipeline.progress import log
from ..pipeline.workspace import Workspace, as_list
from .data import Data
from .oscar.evaluation import TaskEvaluation, evaluate_task
from .oscar.options import ScoringOptions
from .refer.evaluation import Evaluation, evaluate_refer
from .runs import Run
from .score_files import ScoreFiles
from .task_names import choose_task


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
    if workers and scored.task() != REFER:
        raise UserError(f"Scoring a run for {scored.task()} uses no loader processes. Leave out --workers.")
    data = Data.for_run(workspace, scored, regions)
    splits = as_list(splits)
    if not splits:
        raise UserError("Give at least one split to score.")
    for split in splits:
        data.require(split)
    scored.require_best()
    if not scored.result.exists():
        log.info("The run %s is unfinished; scoring its best epoch so far.", scored.name)
    own_boxes = scored.manifest().get("trained_on", {}).get("regions", {}).get("boxes")
    suffix = f".{data.regions.name}" * (own_boxes not in (None, data.regions.settings["boxes"])) + options.suffix()
    files = {split: ScoreFiles(workspace, scored, split, suffix) for split in splits}
    if scored.task() == REFER:
        return evaluate_refer(scored, data, files, device, precision, workers)
    return evaluate_task(scored, data, files, options, device, precision)
