"""`demo`: every stage of a task on drawn scenes, with small pretrained models."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..model import Evaluation, TaskEvaluation, evaluate, train
from ..model.oscar.recipes import OSCAR_RECIPES
from ..model.task_names import recipes_of
from ..pipeline import UserError, build_edges, extract_rois
from ..pipeline.corpus import REFER
from ..pipeline.errors import listing
from ..pipeline.files import atomically
from ..pipeline.progress import log
from ..report import describe
from .reporting import report

SCENES = {"train": 600, "val": 60, "test": 100}
BACKBONE = "timm/resnet18.a1_in1k"
WORD_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SETTINGS = {"encoder": "google/bert_uncased_L-2_H-128_A-2", "learning_rate": "1e-3", "epochs": "4"}
TASK_SETTINGS = {"batch_size": "32", "epochs": "8", "learning_rate": "5e-4", "warmup": "0.3"}
# Which colour goes with which kind is learnt late and suddenly. With fewer, larger steps, half of all seeds miss it.
ANSWER_SETTINGS = {"batch_size": "16", "epochs": "14", "learning_rate": "3e-4", "new_weights_rate": "2e-4"}
TEXT_ONLY = {"tags": "false", "max_regions": "0"}


@dataclass(frozen=True)
class Demo(Evaluation):
    report: str
    """The path of the page about it."""


@dataclass(frozen=True)
class TaskDemo(TaskEvaluation):
    text_only: dict[str, Any]
    """The test scores of the same recipe with neither tags nor regions."""
    report: str


@describe.register
def _(result: Demo) -> str:
    return f"{describe.dispatch(Evaluation)(result)}\nReport: {result.report}"


@describe.register
def _(result: TaskDemo) -> str:
    metric = recipes_of(result.task)["default"].metric
    versus = f"{metric} is {result.splits['test'][metric]:.1f}, and from the text alone {result.text_only[metric]:.1f}."
    return f"{describe.dispatch(TaskEvaluation)(result)}\n{versus}\nReport: {result.report}"


def demo(
    *, task: str = REFER, workdir: str | Path | None = None, device: str = "auto", precision: str = "auto"
) -> Demo | TaskDemo:
    """Draw scenes into the workspace, train on them, and score on scenes that played no part in training."""
    from .scenes import SIDE, draw_dataset
    from .task_scenes import draw_task_dataset

    if task not in (shown := [REFER, *OSCAR_RECIPES]):
        raise UserError(f"There is no demo of {task}. Choose from: {listing(shown)}.")
    # Not `artifacts`, which is left free for the user's own dataset.
    suffix = f"-{task}" * (task != REFER)
    workdir = Path(workdir or os.environ.get("VLG_WORKDIR") or f"vlg-demo{suffix}").expanduser()
    scenes = workdir / f"scenes{suffix}"
    shared: dict[str, Any] = {"workdir": workdir, "device": device, "precision": precision}
    if not scenes.exists():
        log.info("Drawing scenes in %s", scenes)
        with atomically(scenes) as partial:
            draw_dataset(partial, SCENES) if task == REFER else draw_task_dataset(partial, task, SCENES)

    def show(*words: object, computes: bool = True) -> None:
        options = ["--workdir", workdir]
        options += ["--device", device] * (device != "auto")
        options += ["--precision", precision] * (precision != "auto" and computes)
        log.info("\n$ vlg %s", shlex.join(map(str, [*words, *options])))

    def train_and_score(settings: dict[str, str]) -> Any:
        pairs = (word for key, value in settings.items() for word in ("--set", f"{key}={value}"))
        show("train", *("--task", task) * (task != REFER), *pairs)
        log.info(describe(trained := train(settings=settings, task=task, **shared)))
        show("eval", "--split", "test")
        return evaluate(trained.run, splits=["test"], **shared)

    show("extract-rois", scenes, "--backbone", BACKBONE, "--image-size", SIDE)
    log.info(describe(extract_rois(scenes, backbone=BACKBONE, image_size=SIDE, **shared)))
    text_only, settings = None, SETTINGS
    if task == REFER:
        show("build-edges", "--type", "clip", "--model", WORD_MODEL, computes=False)
        log.info(describe(build_edges("clip", model=WORD_MODEL, workdir=workdir, device=device)))
    else:
        settings = SETTINGS | TASK_SETTINGS | (ANSWER_SETTINGS if task in ("vqa", "gqa", "nlvr2") else {})
        text_only = train_and_score(settings | TEXT_ONLY).splits["test"]
    scored = train_and_score(settings)

    show("report", "--split", "test")
    page = report(run=scored.run, splits=["test"], **shared).path
    return (
        TaskDemo(**vars(scored), text_only=text_only, report=page) if text_only else Demo(**vars(scored), report=page)
    )
