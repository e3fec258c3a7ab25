"""Any of torchvision's COCO detectors as a frozen half.

nicest train_net --plugin examples/torchvision_detector.py --config-file configs/sgdet/baseline.yaml \\
    FEATURES.MODE torchvision DATASETS.DIR my/data
"""

from collections.abc import Sequence

from PIL.Image import Image
from torch.nn.functional import one_hot
from torchvision import models
from torchvision.transforms.functional import to_tensor

import nicest
from nicest import DETECTOR_KEYS, Candidates, DetectorHalf, PretrainedDetector, Renamed, match_names


class TorchvisionDetector(PretrainedDetector):
    def __init__(self, name: str) -> None:
        weights = models.get_model_weights(name).DEFAULT
        super().__init__(weights.meta["categories"])
        self.network = models.get_model(name, weights=weights)

    def candidates(self, photos: Sequence[Image]) -> list[Candidates]:
        return [self._candidates(photo) for photo in photos]

    def _candidates(self, photo: Image) -> Candidates:
        (found,) = self.network([to_tensor(photo).to(next(self.parameters()).device)])
        shares = found["boxes"] / found["boxes"].new_tensor([*photo.size, *photo.size])
        scores = one_hot(found["labels"], len(self.classes)) * found["scores"][:, None]
        return Candidates(shares, scores, vectors=scores)  # it gives no vectors of its own


@nicest.register_frozen_half("torchvision", {"TORCHVISION.NAME": "fasterrcnn_resnet50_fpn_v2"}, shares=DETECTOR_KEYS)
class Torchvision(DetectorHalf):
    width = 91

    def load_detector(self, classes: tuple[str, ...]) -> PretrainedDetector:
        detector = TorchvisionDetector(self.cfg.TORCHVISION.NAME)
        return Renamed(detector, classes, match_names(detector.classes, classes, {}))
