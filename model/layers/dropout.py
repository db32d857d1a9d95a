"""Dropout with a cheaper mask on the CPU."""

import numpy as np
import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """PyTorch's CPU kernel draws a random number per element. One draw of a faster generator here serves four."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.p == 0 or input.device.type != "cpu":
            return super().forward(input)
        draws = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-input.numel() // 4))
        noise = torch.from_numpy(draws.view(np.int16)[: input.numel()]).view(input.shape)
        # 1 where kept and 0 where dropped, with no boolean step, which would not be vectorised.
        first_kept = min(max(round(self.p * 2**16), 1), 2**16 - 1) - 2**15
        kept = noise.clamp_(first_kept - 1, first_kept).sub_(first_kept - 1)
        return input * kept.to(input.dtype).mul_(1 / (1 - self.p))
