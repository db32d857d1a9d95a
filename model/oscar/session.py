"""Training on one of OSCAR's tasks, and scoring a run."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from ...pipeline.errors import UserError
from ...pipeline.hardware import Hardware
from ...pipeline.region_options import IMPORTED
from ...pipeline.region_sets import feature_width
from ..pretrained import Start, load_start
from ..ranks import Ranks
from ..runs import Run
from ..selection import TRAIN, Selection
from ..session import VAL, Course, Session
from ..stream import Stream
from ..task_names import task_class
from ..weights import empty_model, load_best
from .architecture import OscarArchitecture
from .items import Item, Shelf
from .network import OscarModel
from .options import ScoringOptions
from .reader import Reader
from .recipes import OscarRecipe, WordRecipe
from .task import Judged, Task, report_omissions
from .triples import TripleBatch
from .vocabulary import Vocabulary


class OscarStream(Stream[list[Item], TripleBatch]):
    def __init__(self, shelf: Shelf, task: Task, recipe: OscarRecipe, selection: Selection, ranks: Ranks) -> None:
        super().__init__(selection.counts, recipe.batch_size, task.device, recipe.seed, ranks)
        self.shelf, self.task, self.recipe, self.kept = shelf, task, recipe, selection.kept

    def load(self, number: int) -> list[Item]:
        return self.shelf.items(number, TRAIN, self.kept[number])

    def parts(self, step: int) -> list[Callable[[], TripleBatch]]:
        return [partial(self._batch, step)]

    def _batch(self, step: int) -> TripleBatch:
        """Mismatches come from one of the batch's shards, which holds a random few hundred images."""
        places = self.places(step)
        own, weight = self.own_part([self.shard(shard)[number] for shard, number in places])
        random = np.random.default_rng([self.recipe.seed, step, self.ranks.rank, 1])
        batch = self.task.batch(own, self.shard(places[-1][0]), self.recipe, random)
        return replace(batch, weight=weight * len(own) / len(places))


class OscarSession(Session[OscarRecipe]):
    def __init__(self, task: str, *common: Any) -> None:
        super().__init__(*common)
        self.task_name = task

    def new_model(self, recipe: OscarRecipe, start: Start, selection: Selection) -> OscarModel:
        encoder, parent, kind = start.encoder_for(recipe), start.oscar, task_class(self.task_name)
        if getattr(recipe, "self_critical", False) and not (
            parent and parent.task == "caption" and parent.tags == recipe.tags
        ):
            raise UserError("Self-critical training needs --set init=RUN, a captioning run with the same `tags`.")
        if recipe.max_tokens > encoder.positions:
            raise UserError(f"The encoder has {encoder.positions} positions, so max_tokens can be at most that.")
        epsilon = encoder.norm_epsilon if recipe.region_norm else None
        bare = OscarArchitecture(
            task=self.task_name,
            encoder=encoder,
            feature_width=feature_width(self.data.regions),
            dropout=recipe.dropout,
            region_norm_epsilon=parent.region_norm_epsilon if parent else epsilon,  # its weights expect its own
            tags=recipe.tags,
            max_tokens=recipe.max_tokens,
            max_regions=recipe.max_regions,
            whole_image=self.data.regions.settings["backbone"] != IMPORTED,
        )
        vocabulary = Vocabulary(start.tokenizer_json)
        shelf = Shelf(self.data, bare, vocabulary)
        architecture = replace(bare, **kind.heads(recipe, _training_items(shelf, selection)))
        if parent and parent.word_head == "untied" and architecture.word_head == "tied":
            architecture = replace(architecture, word_head="untied")
        model = empty_model(architecture)
        torch.manual_seed(recipe.seed)
        model.to_empty(device="cpu").initialise()

        fitting = start.fitting(model.state_dict())
        # Even at one size, classes may mean other things: "matched" is 0 in pre-training and 1 in retrieval.
        if not parent or (parent.task, parent.answers) != (architecture.task, architecture.answers):
            fitting = {name: tensor for name, tensor in fitting.items() if not name.startswith("classifier.")}
        used = _survey(kind(architecture, vocabulary, self.hardware.device), _training_items(shelf, selection))
        if isinstance(recipe, WordRecipe):
            fitting["word_head.known"] = torch.from_numpy(used | (recipe.vocabulary == "full"))
        load_start(model, fitting, recipe)
        return model

    def course(self, model: OscarModel, tokenizer: str, recipe: OscarRecipe, selection: Selection) -> Course:
        task = _task_of(model, tokenizer, self.hardware)
        shelf = Shelf(self.data, model.architecture, task.vocabulary)

        def validate() -> float:
            with Reader(model, task, self.hardware, self.ranks) as reader:
                return (
                    task.judge(reader, shelf, VAL, ScoringOptions(is_validation=True)).figures.get(recipe.metric) or 0
                )

        return Course(
            OscarStream(shelf, task, recipe, selection, self.ranks),
            lambda: task.learner(model, recipe, self.hardware, self.ranks, _training_items(shelf, selection)),
            validate if _can_validate(shelf) else None,
        )

    def judge(self, run: Run, splits: list[str], options: ScoringOptions) -> Iterator[tuple[str, Judged]]:
        with self.connected():
            reader = open_reader(run, self.hardware, self.ranks)
            task, shelf = reader.task, Shelf(self.data, reader.task.architecture, reader.task.vocabulary)
            for split in splits:
                with reader:
                    judged = task.judge(reader, shelf, split, options)
                items = (item for n in shelf.shards_of(split) for item in shelf.items(n, split, with_features=False))
                _survey(task, items)
                yield split, judged


def open_reader(run: Run, hardware: Hardware, ranks: Ranks | None = None) -> Reader:
    model = load_best(run).to(hardware.device)
    return Reader(model, _task_of(model, run.tokenizer(), hardware), hardware, ranks)


def _task_of(model: OscarModel, tokenizer: str, hardware: Hardware) -> Task:
    return task_class(model.architecture.task)(model.architecture, Vocabulary(tokenizer), hardware.device)


def _training_items(shelf: Shelf, selection: Selection) -> Iterator[Item]:
    for number in shelf.shards_of(TRAIN):
        yield from shelf.items(number, TRAIN, selection.kept[number], with_features=False)


def _can_validate(shelf: Shelf) -> bool:
    """Not without answers; and CIDEr and recall need more than one picture."""
    items = [item for number in shelf.shards_of(VAL)[:2] for item in shelf.items(number, VAL, with_features=False)]
    if shelf.architecture.answers:
        return any("answers" in item.label for item in items)
    return len({item.picture for item in items if item.text}) > 1


def _survey(task: Task, items: Iterator[Item]) -> np.ndarray:
    """Report what the model cannot read whole. Returns [vocabulary] which pieces occur."""
    used, omissions = {task.vocabulary.separator}, Counter[str]()
    for item in items:
        used.update(item.pieces, () if task.causal else task.second_part(item))
        omissions.update(task.omissions(item))
    report_omissions(omissions)
    return np.isin(np.arange(task.architecture.encoder.vocabulary), list(used))
