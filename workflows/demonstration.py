"""`demo`: the four stages on drawn scenes, with small pretrained models."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from ..model import Evaluation, evaluate, train
from ..pipeline import build_edges, extract_rois
from ..pipeline.files import atomically
from ..pipeline.progress import log
from ..report import describe
from .reporting import report

SCENES = {"train": 600, "val": 60, "test": 100}
BACKBONE = "timm/resnet18.a1_in1k"
WORD_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SETTINGS = {"encoder": "google/bert_uncased_L-2_H-128_A-2", "learning_rate": "1e-3", "epochs": "4"}


@dataclass(frozen=True)
class Demo(Evaluation):
    report: str
    """The path of the page about it."""


@describe.register
def _(result: Demo) -> str:
    return f"{describe.dispatch(Evaluation)(result)}\nReport: {result.report}"


def demo(*, workdir: str | Path | None = None, device: str = "auto", precision: str = "auto") -> Demo:
    """Draw scenes into the workspace, train on them, and score on scenes that played no part in training."""
    from .scenes import SIDE, draw_dataset

    # Not `artifacts`, which is left free for the user's own dataset.
    workdir = Path(workdir or os.environ.get("VLG_WORKDIR") or "vlg-demo").expanduser()
    scenes = workdir / "scenes"
    if not scenes.exists():
        log.info("Drawing %d scenes in %s", sum(SCENES.values()), scenes)
        with atomically(scenes) as partial:
            draw_dataset(partial, SCENES)

    def show(*words: object, computes: bool = True) -> None:
        options = ["--workdir", workdir]
        options += ["--device", device] * (device != "auto")
        options += ["--precision", precision] * (precision != "auto" and computes)
        log.info("\n$ vlg %s", shlex.join(map(str, [*words, *options])))

    show("extract-rois", scenes, "--backbone", BACKBONE, "--image-size", SIDE)
    regions = extract_rois(
        scenes, backbone=BACKBONE, image_size=SIDE, workdir=workdir, device=device, precision=precision
    )
    log.info(describe(regions))

    show("build-edges", "--type", "clip", "--model", WORD_MODEL, computes=False)
    edges = build_edges("clip", model=WORD_MODEL, workdir=workdir, device=device)
    log.info(describe(edges))

    show("train", *(word for key, value in SETTINGS.items() for word in ("--set", f"{key}={value}")))
    trained = train(settings=SETTINGS, workdir=workdir, device=device, precision=precision)
    log.info(describe(trained))

    show("eval", "--split", "test")
    scored = evaluate(trained.run, splits=["test"], workdir=workdir, device=device, precision=precision)

    show("report", "--split", "test")
    page = report(run=trained.run, splits=["test"], workdir=workdir, device=device, precision=precision)
    return Demo(**vars(scored), report=page.path)
