"""A run of one of OSCAR's tasks, ready for photographs that it has never seen."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..model.oscar.options import ScoringOptions
from ..model.predictions import Reply
from ..model.runs import Run
from ..pipeline.errors import UserError
from ..pipeline.tables import Features
from ..pipeline.workspace import Workspace
from .given import Given, checked_phrases
from .observer import Observer

if TYPE_CHECKING:
    from PIL.Image import Image

    from ..model.oscar.items import Picture


class Describer:
    """`run` is as for `Predictor`. Boxes are detected, unless `boxes` gives them."""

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
        self.run.require_task("Predicting", "caption", "vqa", "gqa", "nlvr2", "retrieval")
        self.observer = Observer(self.run, detector, device, precision, self._picture)

        from ..model.oscar.session import open_reader

        self._reader = open_reader(self.run, self.observer.hardware)
        self._task: Any = self._reader.task

    def caption(
        self,
        image: "str | Path | Image",
        *,
        include: str | Sequence[str] = (),
        beams: int | None = None,
        sample: bool = False,
        constrained: bool = False,
        boxes: Given | None = None,
    ) -> Reply:
        """The caption will hold each of `include`, or its plural."""
        self.run.require_task("Captioning", "caption")
        include = [include] if isinstance(include, str) else list(include)
        options = ScoringOptions(beams=beams, sample=sample, constrained=constrained or bool(include))
        options.check("caption")
        picture, seed = self.observer.look(image, boxes), int(np.random.default_rng().integers(2**62))
        with self._reader:
            [caption] = self._task.write(self._reader, [picture], options, include, seed)
        return _reply(image, None, self._task.vocabulary.text(caption.pieces), np.exp(caption.score), picture)

    def ask(
        self,
        image: "str | Path | Image",
        sentences: str | Sequence[str],
        *,
        second_image: "str | Path | Image | None" = None,
        boxes: Given | None = None,
    ) -> list[Reply]:
        """Answer questions; or judge sentences about two pictures, for NLVR2, or about one, for retrieval."""
        from ..model.oscar.items import Item
        from ..model.oscar.ranking import match_scores
        from ..model.oscar.task import report_omissions

        if (task := self.run.task()) == "caption":
            raise UserError(f"The run {self.run.name} writes captions. Give words with --include, or another --run.")
        if (task == "nlvr2") != (second_image is not None):
            raise UserError("An NLVR2 run, and no other, needs a second picture. It is given with --second-image.")
        sentences, picture = checked_phrases(sentences), self.observer.look(image, boxes)
        second = None if second_image is None else self.observer.look(second_image, None)
        items = [Item("", text, self._task.vocabulary.pieces(text), {}, picture, second) for text in sentences]
        report_omissions(Counter(way for item in items for way in self._task.omissions(item)))
        with self._reader:
            if task == "retrieval":
                odds = match_scores(self._reader, ((item.pieces, picture) for item in items))
                found = [("match" if own > 0 else "no match", 1 / (1 + np.exp(-abs(own)))) for own in odds]
            else:
                found = self._task.answer(self._reader, items)
        return [_reply(image, text, *own, picture) for text, own in zip(sentences, found, strict=True)]

    def _picture(self, _picture: "Image", boxes: Any, names: Any, features: np.ndarray) -> "Picture":
        from ..model.oscar.items import pictures_of

        return pictures_of(
            [""], [""], (boxes, names, Features(features)), self._task.architecture, self._task.vocabulary
        )[0]


def _reply(image: object, sentence: str | None, text: str, score: float, picture: "Picture") -> Reply:
    path = str(image) if isinstance(image, str | Path) else None
    return Reply(path, sentence, text, round(float(score), 4), [name for name in picture.names if name])
