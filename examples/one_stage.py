"""A whole model: a small dense detector in the manner of CenterNet, with a relation head on its objects' features.

nicest train_net --plugin examples/one_stage.py --config-file examples/one_stage.yaml
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

import nicest

SETTINGS = {
    "ONE_STAGE.WIDTH": nicest.Setting(32, "channels of the feature map, a multiple of 8", (8, 1024)),
    "ONE_STAGE.JITTER": nicest.Setting(0.03, "how far training shakes a box, as a share of its sides", (0, 1)),
    "ONE_STAGE.DETECTIONS": nicest.Setting(12, "objects kept of an image", (1, 1000), read_by=nicest.Work.INFERENCE),
}
STRIDE = 4  # pixels from one cell of the feature map to the next


def block(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=dilation, dilation=dilation, bias=False)
    return nn.Sequential(convolution, nn.GroupNorm(4, outputs), nn.ReLU())


@nicest.register_model("OneStage", SETTINGS, tasks=["predcls", "sgcls", "sgdet"])
class OneStage(nicest.WholeModel):
    def __init__(self, cfg: nicest.Config, vocabulary: nicest.Vocabulary) -> None:
        super().__init__()
        width, self.jitter, self.detections = cfg.ONE_STAGE.WIDTH, cfg.ONE_STAGE.JITTER, cfg.ONE_STAGE.DETECTIONS
        self.classes, self.predicates = len(vocabulary.classes) - 1, len(vocabulary.predicates)
        self.fine = nn.Sequential(block(3, width // 2, stride=2), block(width // 2, width, stride=2))
        wide = [block(2 * width, 2 * width, dilation=dilation) for dilation in (1, 2, 3)]
        self.coarse = nn.Sequential(block(width, 2 * width, stride=2), *wide, nn.Conv2d(2 * width, width, 1))
        self.merge = block(width, width)
        self.to_heat, self.to_reach = nn.Conv2d(width, self.classes, 1), nn.Conv2d(width, 4, 1)
        self.to_heat.bias = nn.Parameter(torch.full([self.classes], -4.0))  # nearly every cell is background
        self.embed = nn.Embedding(self.classes + 1, width)
        self.relate = nn.Sequential(
            nn.Linear(4 * width + 6, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, self.predicates)
        )

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each cell's features [B, h, w, width], class logits [B, h, w, classes], box [B, h, w, 4] and centre."""
        fine = self.fine(2 * pixels - 1)
        features = self.merge(fine + functional.interpolate(self.coarse(fine), fine.shape[2:]))
        features, heat, reach = (
            maps.movedim(1, -1).float() for maps in (features, self.to_heat(features), self.to_reach(features))
        )
        rows, columns = (torch.arange(side, device=pixels.device) for side in fine.shape[2:])
        centres = STRIDE * (torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=-1) + 0.5)
        left_top, right_bottom = (4 * STRIDE * functional.softplus(reach)).chunk(2, dim=-1)
        return features, heat, torch.cat([centres - left_top, centres + right_bottom], dim=-1), centres

    def losses(self, images: nicest.Images, targets: list[nicest.Target]) -> dict[str, Tensor]:
        *maps, centres = self(images.pixels)
        of_images = [
            torch.stack([*self.object_losses(heat, boxes, centres, target), self.relation_loss(features, target)])
            for features, heat, boxes, target in zip(*maps, targets, strict=True)
        ]
        return dict(zip(("loss_heat", "loss_box", "loss_relation"), torch.stack(of_images).mean(dim=0), strict=True))

    def object_losses(self, heat: Tensor, boxes: Tensor, centres: Tensor, target: nicest.Target) -> list[Tensor]:
        """Each object is a bump around its centre. Its class's heat follows the bump, and cells on it give its box."""
        sides = sides_of(target.boxes)
        peaks = at_centres(centres, target.boxes)
        bumps = (-((centres[:, :, None] - peaks) / (0.12 * sides)).square().sum(dim=-1) / 2).exp()  # [h, w, N]
        wanted = torch.zeros_like(heat).scatter_reduce(2, (target.labels - 1).expand_as(bumps), bumps, "amax")
        chances = heat.sigmoid()
        hit = (1 - chances).square() * functional.logsigmoid(heat)
        miss = (1 - wanted) ** 4 * chances.square() * functional.logsigmoid(-heat)
        focal = -torch.where(wanted == 1, hit, miss).sum() / len(sides)
        # Where bumps overlap, a cell serves the highest.
        weights = bumps * (bumps == bumps.amax(dim=2, keepdim=True))
        errors = ((boxes[:, :, None] - target.boxes) / sides.tile(2)).abs().sum(dim=-1)
        return [focal, 2 * ((weights * errors).sum(dim=(0, 1)) / weights.sum(dim=(0, 1))).mean()]

    def relation_loss(self, features: Tensor, target: nicest.Target) -> Tensor:
        """On the true objects, with their boxes shaken as a detector's would be."""
        count = len(target.boxes)
        wanted = features.new_zeros(count, count, self.predicates)
        wanted.index_put_(tuple(target.pairs.T), target.shares, accumulate=True)
        related = wanted.sum(dim=2, keepdim=True)
        wanted = wanted / related.clamp(min=1)
        wanted[..., :1] += related == 0
        wanted[tuple(target.ignored_pairs.T)] *= related[tuple(target.ignored_pairs.T)] > 0
        shaken = target.boxes + self.jitter * sides_of(target.boxes).tile(2) * torch.randn_like(target.boxes)
        pairs, logits = self.score_pairs(features, shaken, target.labels)
        return functional.cross_entropy(logits, wanted[tuple(pairs.T)], reduction="sum") / count

    def score_pairs(self, features: Tensor, boxes: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Every ordered pair [P, 2] of one image's objects, and its predicate logits."""
        pairs = (~torch.eye(len(boxes), dtype=torch.bool, device=boxes.device)).nonzero()
        described = torch.cat([at_centres(features, boxes), self.embed(labels)], dim=1)
        (subjects, objects), (subject_sides, object_sides) = boxes[pairs.T], sides_of(boxes)[pairs.T]
        layout = [((subjects - objects) / object_sides.tile(2)).asinh(), (subject_sides / object_sides).log()]
        return pairs, self.relate(torch.cat([*described[pairs.T], 8 * torch.cat(layout, dim=1)], dim=1)).float()

    def predict(self, images: nicest.Images) -> nicest.Predictions:
        graphs = []
        for image, (features, heat, dense_boxes) in enumerate(zip(*self(images.pixels)[:3], strict=True)):
            if images.boxes is None:
                boxes, labels, scores = self.detect(heat.sigmoid(), dense_boxes, images.sizes[image])
            else:
                boxes = images.boxes[image]
                scores, best = at_centres(heat, boxes).softmax(dim=1).max(dim=1)
                labels = best + 1 if images.labels is None else images.labels[image]
            pairs, logits = self.score_pairs(features, boxes, labels)
            objects = {"boxes": boxes, "labels": labels, "scores": scores}
            graphs.append(objects | {"pairs": pairs, "predicate_scores": logits.softmax(dim=1)})
        return nicest.predictions_of(graphs)

    def detect(self, chances: Tensor, boxes: Tensor, size: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The boxes, classes and scores of the highest peaks of one image's heat."""
        highest_near = functional.max_pool2d(chances.movedim(-1, 0), 3, stride=1, padding=1).movedim(0, -1)
        peaks = (chances * (chances == highest_near)).flatten()
        scores, places = peaks.topk(min(self.detections, len(peaks)))
        found = boxes.flatten(0, 1)[places // self.classes]
        return found.clamp(min=0).minimum(size.tile(2)), places % self.classes + 1, scores


def sides_of(boxes: Tensor) -> Tensor:
    return (boxes[:, 2:] - boxes[:, :2]).clamp(min=STRIDE)


def at_centres(maps: Tensor, boxes: Tensor) -> Tensor:
    """[N, ...] the cells of `maps` [h, w, ...] that the centres of the boxes fall in."""
    columns, rows = ((boxes[:, :2] + boxes[:, 2:]) / (2 * STRIDE)).long().T
    return maps[rows.clamp(0, len(maps) - 1), columns.clamp(0, maps.shape[1] - 1)]
