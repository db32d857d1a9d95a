"""A trained run on one image's regions, in memory. It calls what the stages and the trainer call."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ...pipeline.crops import embed_crops
from ...pipeline.edge_types import Ingredients, edge_type
from ...pipeline.errors import UserError
from ...pipeline.hardware import Hardware
from ...pipeline.ragged import Ragged
from ...pipeline.tables import Boxes, Edges, Features, Names, Words, number_strings
from ...pipeline.word_models import VECTOR_KINDS, WordModel
from ...pipeline.words import split_words
from ..bundle import known_vectors, model_of
from ..lexicon import Lexicon
from ..runs import Run
from ..tasks import refer
from ..weights import load_best
from .batch import PAIRS_AT_ONCE, collate
from .samples import Sample, SampleTable

if TYPE_CHECKING:
    from PIL.Image import Image

PHRASES_PER_BATCH = 64


@dataclass(frozen=True)
class Scene:
    """All that is known about one image before any phrase."""

    boxes: Boxes
    names: Names
    features: Features
    crops: dict[int, np.ndarray]
    """By the number of each edge set that reads them."""


class Pointer:
    def __init__(self, run: Run, hardware: Hardware) -> None:
        self.hardware, self._run = hardware, run
        self.edges: list[dict[str, Any]] = run.manifest()["trained_on"]["edges"]
        if any(edge_type(source["type"]).shuffled for source in self.edges):
            raise UserError(f"The run {run.name} is a control with shuffled word vectors, and reads no new phrases.")
        self.model, self.tokenizer = load_best(run).to(hardware.device).eval(), run.tokenizer()
        self._vectors = [known_vectors(run, source["model_digest"]) for source in self.edges]

    def scene(self, picture: "Image", boxes: Boxes, names: Names, features: np.ndarray) -> Scene:
        fractions = boxes.fractions().values
        wanted = [number for number, source in enumerate(self.edges) if edge_type(source["type"]).reads_crops]
        crops = {number: embed_crops(self._word_model(number), picture, fractions) for number in wanted}
        return Scene(boxes, names, Features(features), crops)

    def samples(self, scene: Scene, phrases: Sequence[str]) -> list[Sample]:
        words = Words(np.zeros(len(phrases), np.int64), *number_strings(map(split_words, phrases)))
        edge_sets = []
        for number, source in enumerate(self.edges):
            given = Ingredients(
                words, scene.boxes, scene.names, partial(self._look_up, number), scene.crops.get(number)
            )
            edge_sets.append((source["type"], Edges(edge_type(source["type"]).connect(given))))
        strings = [*words.words, *scene.names.names]
        lexicon = Lexicon.build(self.tokenizer, strings, self.model.architecture.max_pieces)
        lexicon.report_unknown(Counter(words.words[word] for word in words.word_ids.values))
        unknown = Ragged.from_arrays([np.zeros(len(scene.boxes.boxes.values), bool)] * len(phrases))
        table = SampleTable(lexicon, words, scene.boxes, scene.names, scene.features, unknown, edge_sets)
        return [table.sample(example) for example in range(len(phrases))]

    def scores(self, scene: Scene, phrases: Sequence[str]) -> np.ndarray:
        """[phrases, K] each candidate's share of a softmax over them."""
        parts = []
        nodes = len(scene.boxes.boxes.values) + max(len(split_words(phrase)) for phrase in phrases)
        size = min(max(PAIRS_AT_ONCE[self.hardware.device.type] // nodes**2, 1), PHRASES_PER_BATCH)
        for start in range(0, len(phrases), size):
            batch = collate(self.samples(scene, phrases[start : start + size]))
            batch = batch.map(lambda tensor: tensor.to(self.hardware.device))
            with torch.inference_mode(), self.hardware.autocast():
                parts.append(refer.shares(self.model(batch), batch).cpu().numpy())
        return np.concatenate(parts)

    def _look_up(self, number: int, strings: list[str]) -> np.ndarray:
        known = self._vectors[number]
        if new := sorted(set(strings) - known.keys()):
            kind = VECTOR_KINDS[str(edge_type(self.edges[number]["type"]).vectors)]
            known.update(zip(new, kind.embed(self._word_model(number), new), strict=True))
        return np.stack([known[text] for text in strings])

    def _word_model(self, number: int) -> WordModel:
        name, digest = self.edges[number]["model"], self.edges[number]["model_digest"]
        return WordModel(model_of(self._run, name, digest), digest, str(self.hardware.device))
