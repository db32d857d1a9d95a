"""One step of learning."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..pipeline.hardware import Hardware
from .base_recipe import BaseRecipe
from .parcel import parts_of
from .ranks import Ranks
from .weights import Weights

ADAM_EPSILON = 1e-6
MAX_GRADIENT_NORM = 1.0
BERT_PARTS = "encoder.", "embeddings.words.", "embeddings.positions.", "embeddings.norm.", "pooler.", "word_head."
OPTIMIZER_PREFIX = "optimizer/"


class Learner:
    """A model with its loss and optimiser."""

    def __init__(
        self,
        model: nn.Module,
        loss: Callable[[Any, Any], Tensor],
        recipe: BaseRecipe,
        hardware: Hardware,
        ranks: Ranks,
    ) -> None:
        self.model, self.loss, self.hardware = model.to(hardware.device), loss, hardware
        self.seed, self.ranks = recipe.seed, ranks
        self.parameters = dict(model.named_parameters())
        self.network, self._unshared = model, nullcontext
        if ranks.count > 1:
            self.network = DistributedDataParallel(model, gradient_as_bucket_view=True)
            self._unshared = self.network.no_sync
        groups, new_factor = defaultdict(list), (recipe.new_weights_rate or recipe.learning_rate) / recipe.learning_rate
        for name, parameter in self.parameters.items():
            groups[1.0 if name.startswith(BERT_PARTS) else new_factor].append(parameter)
        self.optimizer = torch.optim.AdamW(
            [{"params": own, "factor": factor} for factor, own in groups.items()],
            eps=ADAM_EPSILON,
            weight_decay=recipe.weight_decay,
            fused=True,
        )

    def learn(self, batch: Any, step: int, rate: float) -> Tensor:
        """One update. Returns the loss and the gradient's norm, still on the device."""
        # Dropout depends on the step alone, so that a resumed run repeats an unbroken one.
        _seed(self.hardware.device, np.random.SeedSequence([self.seed, step, self.ranks.rank]))
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["factor"]
        parts, losses = parts_of(batch), []
        for number, part in enumerate(parts, start=1):
            # Processes may have different numbers of parts, so they share gradients after the last alone.
            with self._unshared() if number < len(parts) else nullcontext():
                with self.hardware.autocast():
                    outputs = self.network(part)
                (loss := self.loss(outputs, part)).backward()
            losses.append(loss.detach())
        norm = nn.utils.clip_grad_norm_(self.parameters.values(), MAX_GRADIENT_NORM, foreach=True)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return torch.stack([torch.stack(losses).sum(), norm])

    def share_statistics(self) -> None:
        """Give every process the leader's batch norms, which are the ones saved."""
        for buffer in self.model.buffers() if self.ranks.count > 1 else ():
            torch.distributed.broadcast(buffer, 0)

    def optimizer_state(self) -> Weights:
        return {
            f"{OPTIMIZER_PREFIX}{name}/{key}": value
            for name, parameter in self.parameters.items()
            for key, value in self.optimizer.state[parameter].items()
        }

    def load_optimizer_state(self, tensors: Weights) -> None:
        for saved_name, value in tensors.items():
            name, key = saved_name.removeprefix(OPTIMIZER_PREFIX).split("/")
            self.optimizer.state[self.parameters[name]][key] = value.to(self.hardware.device)


def _seed(device: torch.device, sequence: np.random.SeedSequence) -> None:
    generator = torch.default_generator if device.type == "cpu" else torch.cuda.default_generators[device.index]
    generator.manual_seed(int(sequence.generate_state(1)[0]))
