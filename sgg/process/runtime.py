"""Where and how a run computes."""

from dataclasses import dataclass

import torch

from sgg.transfers import to_device


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype = torch.float32
    workers: int = 0  # loader threads
    test_batch_size: int = 8
    microbatch_size: int = 0  # most images in one forward pass, under gradient accumulation; 0 for no limit

    def pin_memory(self, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Page-locked copies, which a GPU can fetch while it computes."""
        if self.device.type != "cuda":
            return tensors
        with torch.cuda.device(self.device):
            return {name: tensor.pin_memory() for name, tensor in tensors.items()}

    def to_device(self, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {name: to_device(tensor, self.device) for name, tensor in tensors.items()}

    def seed(self, seed: int) -> None:
        """On a CPU, `torch.manual_seed` would spend a millisecond on noting the seed for every other kind of device."""
        if self.device.type == "cpu":
            torch.default_generator.manual_seed(seed)
        else:
            torch.manual_seed(seed)

    def __post_init__(self) -> None:
        # By default a recent GPU rounds float32 convolutions and LSTMs to TF32, which moves recalls by up to 1.7.
        torch.backends.cudnn.allow_tf32 = False

    @property
    def mixed_precision(self) -> bool:
        """A CPU that is asked for float16 computes in float32, which is faster there."""
        return self.dtype != torch.float32 and (self.device.type, self.dtype) != ("cpu", torch.float16)

    def autocast(self) -> torch.autocast:
        mixed = self.mixed_precision
        return torch.autocast(self.device.type, self.dtype if mixed else None, enabled=mixed)
