"""A trained run, ready for photographs that it has never seen."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..model.predictions import Answer, Candidate
from ..model.runs import Run
from ..pipeline.corpus import REFER, UNNAMED
from ..pipeline.workspace import Workspace
from .given import Given, checked_phrases
from .observer import Observer

if TYPE_CHECKING:
    from PIL.Image import Image


RUNNERS_UP = 4


class Predictor:
    """`run` is a run's name or folder, or its name on the Hugging Face hub. By default it is the run last trained."""

    def __init__(
        self,
        run: str | Path | None = None,
        *,
        detector: str | Path | None = None,
        workdir: str | Path | None = None,
        device: str = "auto",
        precision: str = "auto",
    ) -> None:
        self.run = Run.find(Workspace(workdir), run)
        self.run.require_task("Pointing", REFER)
        self.observer = Observer(self.run, detector, device, precision, lambda *seen: self.pointer.scene(*seen))

        from ..model.refer.pointer import Pointer

        self.pointer = Pointer(self.run, self.observer.hardware)

    def predict(
        self,
        image: "str | Path | Image",
        phrases: str | Sequence[str],
        boxes: Sequence[Sequence[float]] | Given | None = None,
        names: Sequence[str] | None = None,
    ) -> list[Answer]:
        """An answer for each phrase. Candidates are detected, unless `boxes` (x1, y1, x2, y2) are given.

        The regions of the last few images are kept, so a further phrase about one of them is quick.
        """
        phrases = checked_phrases(phrases)
        scene = self.observer.look(image, boxes if boxes is None or isinstance(boxes, Given) else Given(boxes, names))
        path = str(image) if isinstance(image, str | Path) else None
        candidates = scene.boxes.boxes.values.astype(np.float64).round(3).tolist()
        if len(candidates) == 1:  # nothing but the whole image
            return [Answer(path, phrase, None, UNNAMED, 0.0, []) for phrase in phrases]
        own_names, answers = [scene.names.names[number] for number in scene.names.name_ids.values], []
        for phrase, scores in zip(phrases, self.pointer.scores(scene, phrases), strict=True):
            order = np.argsort(-scores, kind="stable")[: RUNNERS_UP + 1]
            best, *others = (Candidate(candidates[k], own_names[k], round(float(scores[k]), 4)) for k in order)
            answers.append(Answer(path, phrase, best.box, best.name, best.score, others))
        return answers

    __call__ = predict
