"""Training on referring expressions, and choosing boxes."""

import numpy as np
import torch

from ...pipeline.edge_sets import edge_width
from ...pipeline.figures import finite
from ...pipeline.progress import Advance, log, progress
from ...pipeline.region_sets import feature_width
from ..learner import Learner
from ..lexicon import Lexicon
from ..parcel import parts_of
from ..pretrained import Start, load_start
from ..runs import Run
from ..selection import TRAIN, Selection
from ..session import SCORING_BATCH, VAL, Course, Session
from ..tasks import refer
from ..weights import empty_model, load_best
from .architecture import Architecture
from .network import ReferModel
from .recipes import Recipe
from .samples import lexicon_of
from .scoring import Choices, outcomes
from .stream import ReferStream


class ReferSession(Session[Recipe]):
    def new_model(self, recipe: Recipe, start: Start, selection: Selection) -> ReferModel:
        types = tuple(edges.settings["type"] for edges in self.data.edge_sets)
        return new_model(recipe, start, feature_width(self.data.regions), edge_width(self.data.edge_sets), types)

    def course(self, model: ReferModel, tokenizer: str, recipe: Recipe, selection: Selection) -> Course:
        data, device = self.data, self.hardware.device
        lexicon = lexicon_of(data, tokenizer, model.architecture, recipe.mirror)
        for split in (TRAIN, VAL):
            ReferStream(data, lexicon, split, 1, device).check_lengths()

        def learner() -> Learner:
            model.embeddings.train_only(torch.from_numpy(lexicon.used_ids()))
            return Learner(model, refer.LOSSES[recipe.loss], recipe, self.hardware, self.ranks)

        def validate() -> float:
            return outcomes(data, VAL, self.choose(model, lexicon, VAL)).accuracy

        stream = ReferStream(
            data, lexicon, TRAIN, recipe.batch_size, device, recipe.seed, self.ranks, selection, recipe.mirror
        )
        return Course(stream, learner, validate if any(data.counts(VAL)) else None)

    def choose_with(self, run: Run, splits: list[str]) -> dict[str, Choices]:
        """What the run's best checkpoint picks for every example of those splits."""
        with self.connected():
            model = load_best(run).to(self.hardware.device)
            lexicon = lexicon_of(self.data, run.tokenizer(), model.architecture)
            chosen = {}
            for split in splits:
                with progress(split, sum(self.data.counts(split)), "sentences") as advance:
                    chosen[split] = self.choose(model, lexicon, split, advance)
        return chosen

    def choose(self, model: ReferModel, lexicon: Lexicon, split: str, advance: Advance | None = None) -> Choices:
        """Processes take turns at the batches, so each example is scored exactly once."""
        device = self.hardware.device
        stream = ReferStream(self.data, lexicon, split, SCORING_BATCH[device.type], device)
        steps = range(self.ranks.rank, stream.steps_per_epoch, self.ranks.count)
        # Filled in place: small tensors kept from each batch would pin holes in the heap, and it would grow.
        picks = torch.zeros(stream.examples, dtype=torch.int64, device=device)
        scores = torch.zeros(stream.examples, device=device)
        model.eval()
        # One autocast context for all batches, so that weights are cast once.
        with torch.no_grad(), self.hardware.autocast():
            for step, batch in zip(steps, stream.batches(steps, self.loader_workers), strict=True):
                start = step * stream.batch_size
                for part in parts_of(batch):
                    rows = slice(start, start := start + len(part.choices))
                    picks[rows], scores[rows] = refer.choose(model(part), part)
                if advance:
                    advance(stream.size_of(step) * self.ranks.count)
        all_picks, all_scores = (np.sum(self.ranks.gather(own.cpu().numpy()), axis=0) for own in (picks, scores))
        return Choices(all_picks, finite(all_scores))


def new_model(
    recipe: Recipe, start: Start, feature_width: int, edge_channels: int, edge_types: tuple[str, ...] = ()
) -> ReferModel:
    """The recipe's model, with every weight of `start` that fits it."""
    encoder = start.encoder_for(recipe)
    if recipe.graph != "none" and any(layer >= encoder.layers for layer in recipe.mask_layers):
        log.info("The encoder ends at layer %d, so the later mask_layers have no effect.", encoder.layers - 1)
    model = empty_model(Architecture.of(recipe, encoder, feature_width, edge_channels))
    torch.manual_seed(recipe.seed)
    model.to_empty(device="cpu").initialise(recipe)

    own = model.state_dict()
    fitting = start.fitting(own)
    if start.smooth_geometry != recipe.smooth_geometry:  # of one shape, but reading other sinusoids
        fitting.pop("embeddings.geometry.weight", None)
    is_incomplete = any(name.startswith("graph.") and name not in fitting for name in own)
    if is_incomplete or start.edge_types not in (None, edge_types):  # half a graph is worse than a new one
        fitting = {name: tensor for name, tensor in fitting.items() if not name.startswith("graph.")}
    load_start(model, fitting, recipe)
    return model
