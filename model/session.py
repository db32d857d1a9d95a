"""Set up the model, streams and processes for training. This is where torch is first needed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, Generic

import torch

from ..pipeline.errors import UserError
from ..pipeline.hardware import Hardware
from ..pipeline.manifests import remove_manifest
from ..pipeline.progress import log, progress
from ..pipeline.workspace import Workspace
from .base_recipe import AnyRecipe
from .bundle import pack
from .data import Data
from .learner import Learner
from .loop import Loop, Standing, learning_rate, save_best, total_steps
from .pretrained import Start, start_from_bert, start_from_run
from .ranks import Ranks
from .resuming import Saved, read_saved
from .runs import Run
from .selection import Selection
from .stream import Stream

VAL = "val"
SCORING_BATCH = {"cpu": 128, "cuda": 256}
GPU_WORKERS = 4


@dataclass(frozen=True)
class Course:
    """What a task gives the training loop."""

    stream: Stream
    learner: Callable[[], Learner]
    validate: Callable[[], float] | None


@dataclass
class Session(ABC, Generic[AnyRecipe]):
    data: Data
    hardware: Hardware
    ranks: Ranks
    workers: int | None
    """Loader processes. None leaves a CPU's cores to the model, and gives a GPU a few."""

    @abstractmethod
    def new_model(self, recipe: AnyRecipe, start: Start, selection: Selection) -> Any: ...

    @abstractmethod
    def course(self, model: Any, tokenizer: str, recipe: AnyRecipe, selection: Selection) -> Course: ...

    def train(
        self,
        run: Run,
        recipe: AnyRecipe,
        selection: Selection,
        origin: dict[str, Any],
        find_parent: Callable[[], Run | None],
        seconds_per_checkpoint: float,
    ) -> tuple[Standing, int]:
        """Start the run, or carry on from its last checkpoint. Returns where it ended, and the model's parameters."""
        with self.connected():
            saved = read_saved(run)
            model, standing = saved.model, saved.standing
            parent = None if model else find_parent()
            model, tokenizer = (model, run.tokenizer()) if model else self._begin(recipe, parent, selection)
            if len(set(self.ranks.gather((standing.step, standing.best_step, saved.has_best)))) > 1:
                raise UserError(f"The processes see different checkpoints in {run.folder}. They must share the folder.")
            if standing.best_step and not saved.has_best:
                self._mend_best(run, recipe, selection, saved, find_parent)

            course = self.course(model, tokenizer, recipe, selection)
            if self.ranks.leads:
                remove_manifest(run.result)
                for path in saved.damaged:
                    path.unlink()
                if not saved.model:
                    pack(run, Workspace(self.data.corpus.workdir), self.data)
                    run.record_images(selection.images | (parent.images() if parent else frozenset()))
                run.create(model.architecture, tokenizer, origin)
            # The first shards load while the optimiser is built.
            steps = total_steps(recipe, course.stream)
            batches = course.stream.batches(range(standing.step, steps), self.loader_workers)
            parameters = sum(parameter.numel() for parameter in model.parameters())
            learner = course.learner()
            learner.load_optimizer_state(saved.optimizer_state)
            new_rate = f" ({recipe.new_weights_rate:g} for new weights)" if recipe.new_weights_rate else ""
            log.info(
                f"Training {run.name}: {parameters / 1e6:.2f}M parameters, {steps:,} steps of "
                f"{recipe.batch_size} sentences, learning rate {recipe.learning_rate:g}{new_rate}, "
                f"{self.hardware.precision} on {self.hardware.device}."
            )
            if not course.validate:
                log.info("The dataset has no val split to score, so the last epoch counts as the best.")
            loop = Loop(
                learner, recipe, course.stream, course.validate, recipe.metric, run, standing, seconds_per_checkpoint
            )
            with closing(batches):
                loop.train(batches)
        return standing, parameters

    @contextmanager
    def connected(self) -> Iterator[None]:
        try:
            with self.ranks.connected(str(self.hardware.device)):
                yield
        except torch.OutOfMemoryError as error:
            raise UserError("The GPU ran out of memory. Lower batch_size, or use more processes.") from error
        except RuntimeError as error:
            if "DefaultCPUAllocator" in str(error):  # on a CPU, torch has no class for it
                raise MemoryError from error
            raise

    @property
    def loader_workers(self) -> int:
        if self.workers is None:
            return GPU_WORKERS if self.hardware.device.type == "cuda" else 0
        if self.workers < 0:
            raise UserError(f"--workers must be 0 or more, not {self.workers}.")
        return self.workers

    def _begin(self, recipe: AnyRecipe, parent: Run | None, selection: Selection) -> tuple[Any, str]:
        start = start_from_run(parent, self.data.sources()["regions"]) if parent else start_from_bert(recipe.encoder)
        return self.new_model(recipe, start, selection), start.tokenizer_json

    def _mend_best(
        self, run: Run, recipe: AnyRecipe, selection: Selection, saved: Saved, find_parent: Callable[[], Run | None]
    ) -> None:
        """Unless they are the last ones, the best weights are trained for again. Nothing else is written."""
        model, standing = saved.model, saved.standing
        log.info("Making %s again, as it was at step %s.", run.best, f"{standing.best_step:,}")
        if standing.best_step != standing.step:
            try:
                model, tokenizer = self._begin(recipe, find_parent(), selection)
                steps = range(standing.best_step)
            except UserError as error:
                log.warning("%s So the weights of step %s take their place.", error, f"{standing.step:,}")
                tokenizer, steps, standing.best_step = run.tokenizer(), range(0), standing.step
            course = self.course(model.train(), tokenizer, recipe, selection)
            if steps:
                learner, total = course.learner(), total_steps(recipe, course.stream)
                with progress("training", len(steps), "steps") as advance:
                    for step, batch in enumerate(course.stream.batches(steps, self.loader_workers)):
                        learner.learn(batch, step, learning_rate(recipe, step, total))
                        advance(1)
            standing.best_score = course.validate() if course.validate else None
        if self.ranks.leads:
            save_best(run, model, standing.best_step, standing.best_score)
