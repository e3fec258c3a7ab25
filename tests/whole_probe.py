"""A plug-in: a whole model that finds the brightest rectangle, notes what it is given, and has the fault it is told."""

import torch
from torch import nn

import nicest

SETTINGS = {
    "PROBE.FAULT": "",
    "PROBE.NOTES": nicest.Setting("", "a folder for what it is given", read_by=nicest.Work.RUNNING),
}
FAULTS = {
    "shares": lambda graph: {"boxes": graph["boxes"] / 64},
    "halved": lambda graph: {"boxes": graph["boxes"] / 2},
    "too far": lambda graph: {"boxes": graph["boxes"] + 100},
    "reversed": lambda graph: {"boxes": graph["boxes"].flip(1)},
    "from zero": lambda graph: {"labels": graph["labels"] - 1},
    "short": lambda graph: {"labels": graph["labels"][:1]},
    "logits": lambda graph: {"predicate_scores": graph["predicate_scores"].log()},
    "no background": lambda graph: {"predicate_scores": graph["predicate_scores"][:, 1:]},
    "twice": lambda graph: {"pairs": graph["pairs"][[0, 0]]},
    "stray": lambda graph: {"pairs": graph["pairs"] + 1},
    "nan": lambda graph: {"scores": graph["scores"] * torch.nan},
    "missing": lambda graph: {"scores": None},
}


@nicest.register_model("Probe", SETTINGS, tasks=["predcls", "sgcls", "sgdet"])
@nicest.register_model("DetectingProbe", SETTINGS)
class Probe(nicest.WholeModel):
    def __init__(self, cfg, vocabulary):
        super().__init__()
        self.fault, self.notes, self.calls = cfg.PROBE.FAULT, cfg.PROBE.NOTES, 0
        self.loss_name = cfg.LOSS.NAME if self.fault == "reads the loss" else ""
        self.layer = self.tied = nn.Linear(1, len(vocabulary.predicates))
        self.register_buffer("started_on", torch.tensor(0))

    def start_from(self, train):
        self.started_on.fill_(len(train.relations))

    def note(self, kind, images, targets=()):
        self.calls += 1
        if self.notes:
            torch.save([vars(images), list(map(vars, targets))], f"{self.notes}/{kind}-{id(self)}-{self.calls}.pt")

    def losses(self, images, targets):
        self.note("losses", images, targets)
        loss = self.layer(images.pixels.mean()[None]).square()
        return {"vector": {"loss": loss}, "bare": loss.sum(), "detached": {"loss": loss.sum().detach()}}.get(
            self.fault, {"loss": loss.sum()}
        )

    def predict(self, images):
        self.note("predict", images)
        graphs = []
        for image, pixels in enumerate(images.pixels):
            rows, columns = (pixels.amin(dim=0) > 0.5).nonzero().T.float()
            boxes = torch.stack([columns.min(), rows.min(), columns.max(), rows.max()]).expand(2, 4)
            boxes = boxes if images.boxes is None else images.boxes[image]
            graph = {
                "boxes": boxes,
                "labels": torch.ones(len(boxes), dtype=torch.long) if images.labels is None else images.labels[image],
                "scores": torch.full([len(boxes)], 0.5),
                "pairs": torch.tensor([[1, 0], [0, 1]]),
                "predicate_scores": self.tied(torch.ones(2, 1)).softmax(dim=1),
            }
            graphs.append(graph | FAULTS.get(self.fault, lambda graph: {})(graph))
        return graphs if self.fault == "list" else nicest.predictions_of(graphs)
