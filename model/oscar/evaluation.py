"""`eval` for OSCAR's tasks."""

from dataclasses import asdict, dataclass
from typing import Any

from ...pipeline.digests import fingerprint
from ...pipeline.files import write_text
from ..data import Data
from ..metrics import Figures
from ..metrics.captions import caption_scores
from ..metrics.result_files import submission
from ..ranks import Ranks
from ..runs import Run
from ..score_files import ScoreFiles, scores_of
from ..selection import images_among
from .options import ScoringOptions


@dataclass(frozen=True)
class TaskEvaluation:
    task: str
    run: str
    dataset: str
    boxes: str
    names: str
    """Where the tags came from, or "unused"."""
    backbone: str
    splits: dict[str, Figures]
    """The task's scores; `examples`, `images_trained_on`, `precision`; the paths `predictions` and `submission`."""


def evaluate_task(
    run: Run,
    data: Data,
    files: dict[str, ScoreFiles],
    options: ScoringOptions,
    device: str,
    precision: str,
) -> TaskEvaluation:
    task, ranks, regions = run.task(), Ranks.from_environment(), data.sources()["regions"]
    heading: dict[str, Any] = {
        "task": task,
        "run": run.name,
        "dataset": data.corpus.settings["dataset"],
        "boxes": regions["boxes"],
        "names": regions["boxes"] if run.architecture().tags else "unused",
        "backbone": regions["backbone"],
    }
    inputs = fingerprint(ScoreFiles.inputs(run, data, device, precision), asdict(options))

    def compute(splits: list[str]) -> dict[str, Figures]:
        from ...pipeline.hardware import Hardware
        from .session import OscarSession

        hardware, scores = Hardware.choose(device, precision), {}
        for split, judged in OscarSession(task, data, hardware, ranks, 0).judge(run, splits, options):
            own, result_file = files[split], {}
            if ranks.leads:  # before any scorer that could fail
                own.write_predictions(judged.records)
            if judged.submission:
                ending, text = submission(task, judged.submission)
                result_file = {"submission": f"{own.predictions.stem}.submission{ending}"}
                if ranks.leads:
                    write_text(own.predictions.with_name(result_file["submission"]), text)
            scores[split] = {
                **(caption_figures(judged.records, options) if task == "caption" else judged.figures),
                "examples": len(judged.records),
                "images_trained_on": images_among(data, split, run.images()),
                "precision": hardware.precision,
                **result_file,
            }
            if ranks.leads:
                own.write_score(inputs, heading, scores[split])
        return scores

    scores = scores_of(files, inputs, compute)
    for split, own in files.items():
        if "submission" in scores[split]:
            scores[split]["submission"] = str(own.predictions.with_name(scores[split]["submission"]))
    return TaskEvaluation(**heading, splits=scores)


def caption_figures(records: list[dict[str, Any]], options: ScoringOptions) -> Figures:
    if not (known := [record for record in records if record["references"]]):
        return {}
    captions, references, domains = zip(*((r["caption"], r["references"], r.get("domain")) for r in known), strict=True)
    return caption_scores(captions, references, domains, options.metrics) | {"method": options.decoding()}
