"""Choose the device and precision, and set the process up for them."""

import os
from dataclasses import dataclass

import torch

from .errors import UserError, blame
from .heap import keep_freed_memory


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str
    """"fp32" or "bf16"."""

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Hardware":
        """ "auto" means a GPU if there is one, and bfloat16 if the device computes in it natively."""
        if precision not in ("auto", "fp32", "bf16"):
            raise UserError(f"Unknown precision {precision!r}. Give auto, fp32 or bf16.")
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        if device == "cuda":
            device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"  # torchrun numbers a machine's processes
        with blame(f"Cannot use the device {device}", "Give --device cpu, cuda or cuda:N."):
            if device.partition(":")[0] not in ("cpu", "cuda"):
                raise ValueError("it is neither a CPU nor a CUDA GPU")
            chosen = torch.device(device)
            torch.empty(0, device=chosen)
        if chosen.type == "cuda":
            torch.cuda.set_device(chosen)
        else:
            keep_freed_memory()
        if precision == "auto":
            precision = "bf16" if has_bfloat16(chosen) else "fp32"
        return cls(chosen, precision)

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.precision == "bf16" else torch.float32

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
