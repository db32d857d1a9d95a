"""The training loop."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..pipeline.errors import UserError
from ..pipeline.files import atomically, link_or_copy
from ..pipeline.progress import log, progress
from .base_recipe import BaseRecipe
from .learner import Learner
from .runs import Run
from .stream import Stream
from .tensorboard import Board
from .weights import save_tensors

STEPS_PER_RECORD = 10  # reading the loss makes a GPU wait, so it is done only this often


@dataclass
class Standing:
    """How far a run has come. It is saved with the last checkpoint."""

    step: int = 0
    validated_step: int = 0
    best_step: int = 0
    best_score: float | None = None
    seconds: float = 0.0


def total_steps(recipe: BaseRecipe, stream: Stream) -> int:
    return recipe.steps or recipe.epochs * stream.steps_per_epoch


def learning_rate(recipe: BaseRecipe, step: int, steps: int) -> float:
    """A linear rise, then a linear fall. No step has a rate of zero."""
    rising = math.ceil(recipe.warmup * steps)
    return recipe.learning_rate * ((step + 1) / rising if step < rising else (steps - step) / (steps - rising))


def save_best(run: Run, model: nn.Module, step: int, score: float | None) -> None:
    save_tensors(run.best, model.state_dict(), {"step": step, "score": score})
    run.mark_latest()


@dataclass
class Loop:
    learner: Learner
    recipe: BaseRecipe
    stream: Stream
    validate: Callable[[], float] | None
    """Returns a score, of which more is better."""
    metric: str
    """That score's name."""
    run: Run
    standing: Standing
    seconds_per_checkpoint: float

    def __post_init__(self) -> None:
        self.ranks = self.learner.ranks
        self.steps = total_steps(self.recipe, self.stream)
        self.epochs = math.ceil(self.steps / self.stream.steps_per_epoch)
        self._started = time.monotonic() - self.standing.seconds
        self._saved = time.monotonic()

    def train(self, batches: Iterator[Any]) -> None:
        """Carry on from `standing` to the end, on the stream's batches from that step."""
        if self.ranks.leads:
            self.run.forget_metrics_after(self.standing.step)
            self._board = Board(self.run.folder / "tensorboard", self.standing.step + 1)
        if self._ends_epoch and self.standing.validated_step < self.standing.step:
            self._finish_epoch()
        steps = range(self.standing.step, self.steps)
        sizes = [self.stream.size_of(step) for step in range(self.steps)]
        interval, loss = _Interval(), ""
        self.learner.model.train()
        with progress("training", sum(sizes), "sentences", done=sum(sizes[: steps.start])) as advance:
            for step in steps:
                asked = time.monotonic()
                batch = next(batches)
                interval.waited += time.monotonic() - asked
                rate = learning_rate(self.recipe, step, self.steps)
                interval.figures.append(self.learner.learn(batch, step, rate))
                interval.examples += sizes[step]
                self.standing.step = step + 1

                if self._ends_epoch or self.standing.step % STEPS_PER_RECORD == 0:
                    loss = f"  loss {self._record(interval, rate):.3f}"
                    if self._ends_epoch:
                        self._finish_epoch()
                    elif time.monotonic() - self._saved >= self.seconds_per_checkpoint:
                        self._save_last()
                    interval = _Interval()
                advance(sizes[step], f"epoch {self._epoch}/{self.epochs}{loss}")

    @property
    def _epoch(self) -> int:
        return math.ceil(self.standing.step / self.stream.steps_per_epoch)

    @property
    def _ends_epoch(self) -> bool:
        return self.standing.step % self.stream.steps_per_epoch == 0 or self.standing.step == self.steps

    def _record(self, interval: "_Interval", rate: float) -> float:
        loss, norm = np.mean(self.ranks.gather(torch.stack(interval.figures).mean(dim=0).tolist()), axis=0).tolist()
        if not math.isfinite(loss + norm):
            self._log(diverged=True)
            rates = "learning_rate" + " and new_weights_rate" * bool(self.recipe.new_weights_rate)
            raise UserError(f"The loss stopped being finite by step {self.standing.step}. Lower {rates}.")
        seconds = time.monotonic() - interval.started
        self._log(
            loss=loss,
            gradient_norm=norm,
            learning_rate=rate,
            sentences=interval.examples,
            seconds=round(seconds, 4),
            seconds_waiting=round(interval.waited, 4),
        )
        return loss

    def _finish_epoch(self) -> None:
        try:
            self._keep_if_best()
            self.standing.validated_step = self.standing.step
        finally:  # a failed validation must not cost the epoch
            self._save_last()

    def _keep_if_best(self) -> None:
        standing, score = self.standing, None
        if self.validate:
            self.learner.share_statistics()
            score = self.validate()
            self.learner.model.train()
            log.info("Epoch %d of %d: val %s %.2f", self._epoch, self.epochs, self.metric, score)
        is_first = standing.best_score is None and standing.step > standing.best_step
        if is_first or (score or 0) > (standing.best_score or 0):
            if self.ranks.leads:
                save_best(self.run, self.learner.model, standing.step, score)
            standing.best_step, standing.best_score = standing.step, score
        if score is not None:  # last, as a failure above has the validation repeated
            self._log(val_score=score)

    def _save_last(self) -> None:
        self._saved = time.monotonic()
        self.standing.seconds = self._saved - self._started
        if not self.ranks.leads:
            return
        optimizer = self.learner.optimizer_state() if self.standing.step < self.steps else {}
        with ExitStack() as afterwards:
            if self.run.last.exists():  # it becomes the previous one only once the new one is whole
                link_or_copy(self.run.last, afterwards.enter_context(atomically(self.run.previous)))
            save_tensors(self.run.last, self.learner.model.state_dict() | optimizer, asdict(self.standing))

    def _log(self, **figures: float) -> None:
        if self.ranks.leads:
            self.run.log_metrics({"step": self.standing.step, "epoch": self._epoch, **figures})
            self._board.plot(self.standing.step, figures)


class _Interval:
    """The steps since the last line of the metrics log."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.figures: list[Tensor] = []
        self.examples = 0
        self.waited = 0.0
