"""ResNet and ResNeXt of any width, under a feature pyramid."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.resnet import Bottleneck
from torchvision.ops.feature_pyramid_network import FeaturePyramidNetwork, LastLevelMaxPool

STAGE_BLOCKS = {50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}
BATCH_NORM_EPSILON = 1e-5
_MOMENTUM = 0.1
_NO_EPSILON = 1e-30  # some releases of torch refuse 0


class FrozenBatchNorm(nn.Module):
    """Batch norm with fixed statistics. As in the reference it adds no epsilon, so `running_var` includes one.

    A backbone that trains from scratch has no statistics to keep. Its norms are unfrozen, and act as ordinary ones.
    """

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels), requires_grad=False)
        self.bias = nn.Parameter(torch.zeros(channels), requires_grad=False)
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))

    def forward(self, maps: Tensor) -> Tensor:
        state = (self.running_mean, self.running_var, self.weight, self.bias)
        if not (self.training and self.weight.requires_grad):
            return functional.batch_norm(maps, *state, eps=_NO_EPSILON)
        normalised = functional.batch_norm(maps, *state, training=True, momentum=_MOMENTUM, eps=BATCH_NORM_EPSILON)
        self.running_var.data += _MOMENTUM * BATCH_NORM_EPSILON  # so that the average goes on including one epsilon
        return normalised

    def fold_into(self, conv: nn.Conv2d) -> None:
        """Make a convolution without bias compute what it and this norm computed together."""
        scale = self.weight * self.running_var.rsqrt()
        conv.weight.data = (conv.weight * scale[:, None, None, None]).contiguous(memory_format=torch.channels_last)
        conv.bias = nn.Parameter(self.bias - self.running_mean * scale)


def _block(inputs: int, outputs: int, stride: int, *, groups: int, group_width: int, stride_in_1x1: bool) -> Bottleneck:
    """A residual block whose 3 x 3 convolution has `groups` of `group_width` channels."""
    shortcut = None
    if inputs != outputs:
        shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), FrozenBatchNorm(outputs))
    # torchvision makes a group int(planes * base_width / 64) wide. The half keeps rounding from losing a channel.
    planes = outputs // Bottleneck.expansion
    base_width = 64 * (group_width + 0.5) / planes
    block = Bottleneck(inputs, planes, stride, shortcut, groups, base_width, norm_layer=FrozenBatchNorm)
    if stride_in_1x1:  # as in the original ResNet; torchvision strides in the 3 x 3 convolution
        block.conv1.stride, block.conv2.stride = (stride, stride), (1, 1)
    return block


class ResNet(nn.Module):
    """The layers have the names of torchvision's and timm's ResNets."""

    def __init__(
        self, *, depth: int, groups: int, group_width: int, stem_width: int, first_width: int, stride_in_1x1: bool
    ) -> None:
        """`group_width` and `first_width` are those of the first stage. Each later stage doubles them."""
        super().__init__()
        self.conv1 = nn.Conv2d(3, stem_width, 7, stride=2, padding=3, bias=False)
        self.bn1 = FrozenBatchNorm(stem_width)
        self.widths = [first_width * 2**stage for stage in range(4)]
        inputs = stem_width
        for stage, (width, count) in enumerate(zip(self.widths, STAGE_BLOCKS[depth], strict=True)):
            block = partial(_block, groups=groups, group_width=group_width * 2**stage, stride_in_1x1=stride_in_1x1)
            blocks = [block(inputs, width, stride=1 if stage == 0 else 2)]
            blocks += [block(width, width, stride=1) for _ in range(count - 1)]
            self.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))
            inputs = width

    @property
    def stages(self) -> list[nn.Module]:
        return [self.get_submodule(f"layer{number}") for number in (1, 2, 3, 4)]

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Each stage's maps."""
        maps = functional.max_pool2d(self.bn1(self.conv1(pixels)).relu_(), 3, stride=2, padding=1)
        outputs = []
        for stage in self.stages:
            maps = stage(maps)
            outputs.append(maps)
        return outputs

    @torch.no_grad()
    def with_batch_norm_folded(self) -> "ResNet":
        """A copy for inference, with each norm folded into the convolution before it."""
        copy = deepcopy(self)
        for parent in list(copy.modules()):
            for (_, conv), (name, norm) in pairwise(list(parent.named_children())):
                if isinstance(conv, nn.Conv2d) and isinstance(norm, FrozenBatchNorm):
                    norm.fold_into(conv)
                    setattr(parent, name, nn.Identity())
        return copy

    def freeze(self, parts: int) -> None:
        """Freeze the first `parts` of the five: the stem, and then the four stages."""
        for part in [self.conv1, *self.stages][:parts]:
            part.requires_grad_(False)

    def init_from_scratch(self) -> None:
        """Unfreeze every layer. Each residual branch starts at zero, so a block starts as its shortcut."""
        self.requires_grad_(True)
        for block in self.modules():
            if isinstance(block, Bottleneck):
                nn.init.zeros_(block.bn3.weight)


class Backbone(nn.Module):
    def __init__(self, body: ResNet, width: int) -> None:
        super().__init__()
        self.body, self.width = body, width
        self.pyramid = FeaturePyramidNetwork(body.widths, width, LastLevelMaxPool())

    def forward(self, pixels: Tensor) -> Sequence[Tensor]:
        """Five maps [B, width, rows, columns], at strides 4 to 64."""
        stages = self.body(pixels.contiguous(memory_format=torch.channels_last))
        return list(self.pyramid({str(level): maps for level, maps in enumerate(stages)}).values())
