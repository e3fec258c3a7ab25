"""Where and how a run computes."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype = torch.float32
    workers: int = 0  # loader processes
    test_batch_size: int = 8

    def autocast(self) -> torch.autocast:
        """Mixed precision, unless `dtype` is float32. So is float16 on a CPU, where it would only be slower."""
        mixed = self.dtype != torch.float32 and (self.device.type, self.dtype) != ("cpu", torch.float16)
        return torch.autocast(self.device.type, self.dtype if mixed else None, enabled=mixed)
