"""NLVR2: read the sentence with each picture in turn, and judge from both readings whether it is true."""

from collections.abc import Iterable
from typing import Any

from ...pipeline.readers.nlvr2 import TRUTHS
from ..oscar.items import Item
from ..oscar.recipes import AnswerRecipe
from .vqa import Answering


class Judging(Answering):
    @classmethod
    def heads(cls, recipe: AnswerRecipe, items: Iterable[Item]) -> dict[str, Any]:
        return super().heads(recipe, items) | {"classes": len(TRUTHS), "answers": tuple(TRUTHS)}


TASK = Judging
