"""A new SGG backbone in one file: objects and pairs refine each other for some rounds, after Xu et al., 2017.

nicest train_net --plugin examples/message_passing.py --config-file configs/demo.yaml \\
    MODEL.ROI_RELATION_HEAD.PREDICTOR MessagePassing MESSAGES.ROUNDS 1
"""

import torch
from torch import Tensor, nn

import nicest
from nicest import Config, Context, ContextSizes, Contextual, PairDescriber, Regions


class MessagePassing(Context):
    def __init__(self, sizes: ContextSizes, rounds: int) -> None:
        super().__init__()
        self.rounds, self.width, self.input_width = rounds, sizes.width, sizes.width
        self.classes, self.look = nn.Embedding(sizes.classes, sizes.width), nn.Linear(sizes.inputs, sizes.width)
        self.to_pair = nn.Sequential(nn.Linear(2 * sizes.width, sizes.inputs), nn.ReLU())
        self.to_ends = nn.Linear(sizes.inputs, 2 * sizes.width)
        self.update = nn.GRUCell(2 * sizes.width, sizes.width)
        self.classify = nn.Linear(sizes.width, sizes.classes)

    def forward(self, vectors: Tensor, regions: Regions, describe_pairs: PairDescriber) -> Contextual:
        guess, pairs = regions.class_logits, regions.pairs  # no guess means that the classes are given
        classes = self.classes(regions.labels) if guess is None else guess.detach().softmax(1) @ self.classes.weight
        objects = start = (self.look(vectors) + classes).float()
        edges, mates = describe_pairs(pairs), regions.tensor(regions.counts)[regions.images, None]
        for _ in range(self.rounds):
            messages = self.to_ends(edges).float().chunk(2, dim=1)  # for each pair's subject, and for its object
            heard = [torch.zeros_like(objects).index_add(0, pairs[:, end], messages[end]) / mates for end in (0, 1)]
            objects = self.update(torch.cat(heard, dim=1), objects).float()
            edges = edges + self.to_pair(objects.index_select(0, pairs.flatten()).view(len(pairs), -1))
        if guess is None:
            return Contextual(objects, start, regions.labels, pair_vectors=edges)
        logits = guess.detach() + self.classify(objects)
        return Contextual(objects, start, logits[:, 1:].argmax(dim=1) + 1, logits, pair_vectors=edges)


@nicest.register_context("MessagePassing", settings={"MESSAGES.ROUNDS": 2})
def build(cfg: Config, sizes: ContextSizes) -> Context:
    return MessagePassing(sizes, cfg.MESSAGES.ROUNDS)
