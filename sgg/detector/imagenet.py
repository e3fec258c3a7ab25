"""Starting a backbone from timm's ImageNet weights."""

import timm
import torch

from sgg.detector.backbone import BATCH_NORM_EPSILON, ResNet
from sgg.detector.pixels import PixelFormat

# By depth, groups and width of a group. All have a stem of 64 channels and a first stage of 256.
_MODELS = {
    (50, 1, 64): "resnet50",
    (101, 1, 64): "resnet101",
    (152, 1, 64): "resnet152",
    (50, 32, 4): "resnext50_32x4d",
    (101, 32, 4): "resnext101_32x4d",
    (101, 32, 8): "resnext101_32x8d",
    (101, 64, 4): "resnext101_64x4d",
}


def imagenet_model(depth: int, groups: int, group_width: int, stem_width: int, first_width: int) -> str | None:
    """The name of the timm model of these widths, if there is one."""
    return _MODELS.get((depth, groups, group_width)) if (stem_width, first_width) == (64, 256) else None


def load_imagenet_weights(body: ResNet, name: str, pixels: PixelFormat) -> None:
    """Fill `body` from timm. The first layer is rescaled, to give on our `pixels` what it gave on timm's format."""
    network = timm.create_model(name, True, num_classes=0)
    data_config = timm.data.resolve_model_data_config(network)
    weights = {
        key: tensor + BATCH_NORM_EPSILON if key.endswith("running_var") else tensor
        for key, tensor in network.state_dict().items()
        if not key.endswith("num_batches_tracked")
    }
    # Either format is (byte - mean) / std, in our order of channels. conv1 takes on the ratio of the two stds, and
    # bn1 the shift that the two means leave in its output.
    order = pixels.channel_order
    mean, std = (255 * torch.tensor(data_config[key])[order, None, None] for key in ("mean", "std"))
    our_mean, our_std = (pixels.unit * torch.tensor(values)[:, None, None] for values in (pixels.mean, pixels.std))
    per_raw_pixel = weights["conv1.weight"][:, order] / std
    weights["conv1.weight"] = per_raw_pixel * our_std
    weights["bn1.running_mean"] = weights["bn1.running_mean"] - (per_raw_pixel * (our_mean - mean)).sum(dim=(1, 2, 3))
    body.load_state_dict(weights)
