"""Set up the model, streams and processes for training or for choosing boxes. This is where torch is first needed."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..pipeline.edge_sets import edge_width
from ..pipeline.errors import UserError, blame
from ..pipeline.hardware import Hardware
from ..pipeline.progress import Advance, log, progress
from ..pipeline.region_sets import feature_width
from ..pipeline.workspace import Workspace
from .bundle import pack
from .data import Data
from .learner import OPTIMIZER_PREFIX, Learner
from .lexicon import Lexicon
from .loop import Loop, Standing, total_steps
from .pretrained import new_model, start_from_bert, start_from_run
from .ranks import Ranks
from .recipes import Recipe
from .runs import Run
from .samples import lexicon_of
from .scoring import Choices, outcomes
from .selection import TRAIN, Selection
from .stream import Stream
from .tasks import refer
from .weights import Weights, load_best, load_tensors, model_around, read_tokenizer

VAL = "val"
SCORING_BATCH = {"cpu": 64, "cuda": 256}
GPU_WORKERS = 4


@dataclass(frozen=True)
class Session:
    data: Data
    hardware: Hardware
    ranks: Ranks
    workers: int | None
    """Loader processes. None leaves a CPU's cores to the model, and gives a GPU a few."""

    def train(
        self,
        run: Run,
        recipe: Recipe,
        selection: Selection,
        origin: dict[str, Any],
        parent: Run | None,
        seconds_per_checkpoint: float,
    ) -> tuple[Standing, int]:
        """Start the run, or carry on from its last checkpoint. Returns where it ended, and the model's parameters."""
        with self._connected():
            if run.last.exists():
                model, tokenizer, standing, optimizer_state = _resume(run)
            else:
                model, tokenizer = self._begin(recipe, origin, parent)
                standing, optimizer_state = Standing(), {}
            lexicon = lexicon_of(self.data, tokenizer, model.architecture, recipe.mirror)
            if len(set(self.ranks.gather(standing.step))) > 1:
                raise UserError(f"The processes see different checkpoints in {run.folder}. They must share the folder.")
            for split in (TRAIN, VAL):
                Stream(self.data, lexicon, split, 1, self.hardware.device).check_lengths()
            if self.ranks.leads:
                if not run.last.exists():
                    pack(run, Workspace(self.data.corpus.workdir), self.data)
                    run.record_images(selection.images | (parent.images() if parent else frozenset()))
                run.create(model.architecture, tokenizer, origin)

            stream = Stream(
                self.data,
                lexicon,
                TRAIN,
                recipe.batch_size,
                self.hardware.device,
                recipe.seed,
                self.ranks,
                selection,
                recipe.mirror,
            )
            # The first shards load while the optimiser is built.
            batches = stream.batches(range(standing.step, total_steps(recipe, stream)), self._workers)
            parameters = sum(parameter.numel() for parameter in model.parameters())
            model.embeddings.train_only(torch.from_numpy(lexicon.used_ids()))
            learner = Learner(model, refer.LOSSES[recipe.loss], recipe, self.hardware, self.ranks)
            learner.load_optimizer_state(optimizer_state)
            new_rate = f" ({recipe.new_weights_rate:g} for new weights)" if recipe.new_weights_rate else ""
            log.info(
                f"Training {run.name}: {parameters / 1e6:.2f}M parameters, {total_steps(recipe, stream):,} steps of "
                f"{recipe.batch_size} sentences, learning rate {recipe.learning_rate:g}{new_rate}, "
                f"{self.hardware.precision} on {self.hardware.device}."
            )

            def validate() -> float:
                return outcomes(self.data, VAL, self.choose(model, lexicon, VAL)).accuracy

            has_val = any(self.data.counts(VAL))
            if not has_val:
                log.info("The dataset has no val split, so the last epoch counts as the best.")
            validation = validate if has_val else None
            with closing(batches):
                Loop(learner, recipe, stream, validation, run, standing, seconds_per_checkpoint).train(batches)
        return standing, parameters

    def choose_with(self, run: Run, splits: list[str]) -> dict[str, Choices]:
        """What the run's best checkpoint picks for every example of those splits."""
        with self._connected():
            model = load_best(run).to(self.hardware.device)
            lexicon = lexicon_of(self.data, read_tokenizer(run), model.architecture)
            chosen = {}
            for split in splits:
                with progress(split, sum(self.data.counts(split)), "sentences") as advance:
                    chosen[split] = self.choose(model, lexicon, split, advance)
        return chosen

    def choose(self, model: refer.ReferModel, lexicon: Lexicon, split: str, advance: Advance | None = None) -> Choices:
        """Processes take turns at the batches, so each example is scored exactly once."""
        device = self.hardware.device
        stream = Stream(self.data, lexicon, split, SCORING_BATCH[device.type], device)
        steps = range(self.ranks.rank, stream.steps_per_epoch, self.ranks.count)
        # Filled in place: small tensors kept from each batch would pin holes in the heap, and it would grow.
        picks = torch.zeros(stream.examples, dtype=torch.int64, device=device)
        scores = torch.zeros(stream.examples, device=device)
        model.eval()
        # One autocast context for all batches, so that weights are cast once.
        with torch.no_grad(), self.hardware.autocast():
            for step, batch in zip(steps, stream.batches(steps, self._workers), strict=True):
                rows = slice(step * stream.batch_size, (step + 1) * stream.batch_size)
                picks[rows], scores[rows] = refer.choose(model(batch), batch)
                if advance:
                    advance(len(batch.choices) * self.ranks.count)
        choices = Choices(*(np.sum(self.ranks.gather(own.cpu().numpy()), axis=0) for own in (picks, scores)))
        if not np.isfinite(choices.scores).all():
            raise UserError("The model's scores are not finite. Train it again with a lower learning_rate.")
        return choices

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            with self.ranks.connected(str(self.hardware.device)):
                yield
        except torch.OutOfMemoryError as error:
            raise UserError("The GPU ran out of memory. Lower batch_size, or use more processes.") from error

    @property
    def _workers(self) -> int:
        if self.workers is None:
            return GPU_WORKERS if self.hardware.device.type == "cuda" else 0
        if self.workers < 0:
            raise UserError(f"--workers must be 0 or more, not {self.workers}.")
        return self.workers

    def _begin(self, recipe: Recipe, origin: dict[str, Any], parent: Run | None) -> tuple[refer.ReferModel, str]:
        sources = origin["trained_on"]
        start = start_from_run(parent, sources["regions"]) if parent else start_from_bert(recipe.encoder)
        types = tuple(edges["type"] for edges in sources["edges"])
        model = new_model(recipe, start, feature_width(self.data.regions), edge_width(self.data.edge_sets), types)
        return model, start.tokenizer_json


def _resume(run: Run) -> tuple[refer.ReferModel, str, Standing, Weights]:
    weights, notes = load_tensors(run.last)
    optimizer_state = {name: weights.pop(name) for name in list(weights) if name.startswith(OPTIMIZER_PREFIX)}
    log.info("Carrying on from step %s.", f"{notes['step']:,}")
    with blame(f"{run.last} does not fit its run.json"):
        return model_around(run.architecture(), weights), read_tokenizer(run), Standing(**notes), optimizer_state
