"""CogTree (Yu et al., 2021): a class-balanced loss, and another along a tree of the predicates that get confused."""

import logging
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sgg.config import Config, Setting, section
from sgg.config.schema import NOT_NEGATIVE
from sgg.data.annotations import Annotations
from sgg.data.batch import Batch
from sgg.data.statistics import counts_by_class_pair
from sgg.errors import UserError, blame
from sgg.files import read_json
from sgg.losses import CrossEntropy
from sgg.models.model import Outputs
from sgg.objectives import Losses, Objective, mean_over_pairs
from sgg.objectives.class_balanced import ClassBalanced
from sgg.registry import register_objective

SETTINGS = section(
    "COGTREE",
    TREE=Setting("", "a JSON file of each concept's fine predicates; built from the data if empty", names_file=True),
    WEIGHT=Setting(1.0, "the weight of the tree's loss, beside the class-balanced one", NOT_NEGATIVE),
    BETA=Setting(0.0, "beta of the class-balanced weights; 0 takes 1 - 300 / labelled pairs", (0, 0.999999)),
)

Tree = dict[int, list[int]]  # each concept's fine predicates
Node = tuple[int, list[list[int]]]  # its height, where a leaf's is 1, and the predicates under each of its branches

logger = logging.getLogger(__name__)


def biased_confusion(counts: np.ndarray) -> np.ndarray:
    """[true, predicted] when each label is guessed as the commonest among the other labels of its class pair.

    `counts` is [class pairs, predicates]. Ties go to the predicate that is commoner overall.
    """
    votes, rows = counts + counts.sum(axis=0) / (2 * counts.sum()), np.arange(len(counts))
    best = votes.argmax(axis=1)
    votes[rows, best] -= 1
    pairs, labels = np.nonzero(counts)
    guesses = np.where(labels == best[pairs], votes.argmax(axis=1)[pairs], best[pairs])
    confusion = np.zeros((counts.shape[1], counts.shape[1]))
    np.add.at(confusion, (labels, guesses), counts[pairs, labels])
    return confusion


def tree_from(confusion: np.ndarray) -> Tree:
    """A concept is the usual guess for itself and for another predicate. Each other one joins its likeliest concept."""
    predicates, totals, usual = range(1, len(confusion)), confusion.sum(axis=1), confusion.argmax(axis=1)
    concepts = [label for label in predicates if usual[label] == label and (usual == label).sum() > 1]
    concepts.sort(key=lambda label: -totals[label])  # ties go to the commoner one
    tree: Tree = {concept: [] for concept in concepts or predicates}
    for label in predicates:
        if label not in tree:
            tree[concepts[confusion[label, concepts].argmax()]].append(label)
    return tree


def read_tree(path: Path, predicates: tuple[str, ...]) -> Tree:
    document = read_json(path)
    with blame(path):
        if not (isinstance(document, dict) and all(isinstance(fine, list) for fine in document.values())):
            raise UserError('COGTREE.TREE must list each concept\'s fine predicates, as in {"on": ["riding"]}')
        listed = [name for concept, fine in document.items() for name in (concept, *fine)]
        for name in [*listed, *predicates[1:]]:
            if name not in predicates[1:]:
                raise UserError(f"{name!r} is no predicate of the data set")
            if listed.count(name) != 1:
                raise UserError(f"the tree must have each predicate once, but has {name!r} {listed.count(name)} times")
    return {predicates.index(concept): list(map(predicates.index, fine)) for concept, fine in document.items()}


def nodes_of(tree: Tree) -> list[Node]:
    """Three choices lead to a predicate: which concept, the concept itself or something finer, and which finer one."""
    nodes: list[Node] = []
    for concept, fine in tree.items():
        if len(fine) > 1:
            nodes += [(3, [[concept], fine]), (2, [[label] for label in fine])]
        elif fine:
            nodes.append((2, [[concept], fine]))
    root_height = 1 + max((height for height, _ in nodes), default=1)
    return [(root_height, [[concept, *fine] for concept, fine in tree.items()]), *nodes]


class CognitionTree(Objective):
    """A branch's logit and weight are the means of those of the predicates under it."""

    means: Tensor  # [branches, predicates] averages over each branch
    weights: Tensor  # [predicates, branches] the weight of each branch on a predicate's path, and 0 off it
    under: Tensor  # [nodes, predicates] whether the node lies on the predicate's path
    owners: Tensor  # [branches] each one's node
    peers: Tensor  # [nodes, nodes] whether two have equally many branches
    emphasis: Tensor  # [nodes]

    def __init__(self, tree: Tree, balanced: ClassBalanced, weight: float) -> None:
        super().__init__()
        self.balanced, self.weight, nodes = balanced, weight, nodes_of(tree)
        self.branch_counts = [len(branches) for _, branches in nodes]
        labels, counts = torch.arange(len(balanced.weights)), torch.tensor(self.branch_counts)
        members = torch.stack([torch.isin(labels, torch.tensor(one)) for _, branches in nodes for one in branches])
        means = members / members.sum(dim=1, keepdim=True)
        tables = {
            "means": means,
            "weights": members.T * (means @ balanced.weights),
            "under": torch.stack([branches.any(dim=0) for branches in members.split(self.branch_counts)]),
            "owners": torch.repeat_interleave(counts),
            "peers": counts[:, None] == counts,
            "emphasis": torch.tensor([1 + height / 10 for height, _ in nodes]),
        }
        for name, table in tables.items():
            self.register_buffer(name, table.contiguous(), persistent=False)

    def forward(self, outputs: Outputs, batch: Batch) -> Losses:
        scores = outputs.pairs
        with torch.autocast(scores.logits.device.type, enabled=False):
            weights = self.weights * self._node_weights(batch.due_labels)[self.owners]
            on_tree = mean_over_pairs(scores, batch, lambda logits: self._along_paths(logits.float(), weights, batch))
        balanced = mean_over_pairs(scores, batch, lambda logits: self.balanced(logits, batch))
        return {"loss_rel": balanced, "loss_tree": self.weight * on_tree}

    def _along_paths(self, logits: Tensor, weights: Tensor, batch: Batch) -> Tensor:
        """[P] the cross-entropy at each node of the label's path, by `weights` [predicates, branches]."""
        log_p = torch.cat([node.log_softmax(dim=0) for node in (self.means @ logits.T).split(self.branch_counts)])
        losses = -(weights @ log_p)  # [predicates, P] were it the label
        return batch.by_shares(lambda labels: losses.gather(0, labels[None]).squeeze(0))

    def _node_weights(self, due: Tensor) -> Tensor:
        """[nodes] what turns a mean over all pairs into the authors' sum of each node's own weighted mean.

        Nodes with equally many branches are averaged, and together weigh by their share of the step's labelled pairs.
        """
        pairs, peers = self.under.float() @ due, self.peers.float()
        met = (pairs > 0).float()
        shares = met * (peers @ pairs) / (peers @ met).clamp(min=1) / due[1:].sum().clamp(min=1e-12)
        totals = torch.zeros_like(pairs).index_add(0, self.owners, due @ self.weights)
        return self.emphasis * shares * (2 / len(pairs)) * due.sum() / totals.clamp(min=1e-12)


@register_objective("cogtree", SETTINGS)
def build(cfg: Config, predicate_counts: np.ndarray, train: Annotations) -> Objective:
    settings, names = cfg.COGTREE, train.vocabulary.predicates
    if settings.TREE:
        tree = read_tree(Path(settings.TREE), names)
    else:
        tree = tree_from(biased_confusion(counts_by_class_pair(train)[1]))
    logger.debug("CogTree: %s", {names[concept]: [names[label] for label in fine] for concept, fine in tree.items()})
    beta = settings.BETA or max(1 - 300 / predicate_counts.sum(), 0)
    return CognitionTree(tree, ClassBalanced(CrossEntropy(), predicate_counts, beta), settings.WEIGHT)
