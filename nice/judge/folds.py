"""One model for each fold of the images, and what each says of the fold that it never saw."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from nice.judge.clues import Chunk, Clues, chunks_of
from nice.judge.model import Examples, PairModel, draw_examples, draw_weights, fit, total_draw_weight
from sgg import distributed
from sgg.data.annotations import Annotations
from sgg.errors import blame
from sgg.files import write_bytes
from sgg.process.progress import progress

T = TypeVar("T")
_PAIRS_PER_PASS = 8_192

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Folds:
    """A training split, with its images dealt into `count` folds."""

    split: Annotations
    visual: np.ndarray  # [N, width] of its objects; of no width without pixels
    count: int
    seed: int
    device: torch.device

    @cached_property
    def of_objects(self) -> np.ndarray:
        """[N] each object's fold. Images with labels are dealt first, so that every fold gets its share of them."""
        split = self.split
        order = np.lexsort((np.random.default_rng(self.seed).random(len(split)), split.relation_counts == 0))
        return (np.argsort(order) % self.count)[split.object_images]

    def train(self, folder: Path, epochs: int) -> None:
        """Fill `folder` with the models that it lacks. The ranks train one each at a time."""
        missing = distributed.on_main(lambda: [fold for fold in range(self.count) if not _file(folder, fold).exists()])
        logger.info("judge: %d folds, %d of them done", self.count, self.count - len(missing))
        examples = cache(lambda: draw_examples(self.split, self.seed))
        for start in range(0, len(missing), distributed.world_size()):
            turn = start + distributed.rank()
            trained = {missing[turn]: self._trained(missing[turn], examples(), epochs)} if turn < len(missing) else {}
            for of_rank in distributed.gather(trained):
                for fold, weights in of_rank.items():
                    write_bytes(_file(folder, fold), weights)

    def _trained(self, fold: int, examples: Examples, epochs: int) -> bytes:
        rng = np.random.default_rng([self.seed, fold])
        torch.manual_seed(rng.integers(2**32))
        model = PairModel(self.split, self.visual).to(self.device)
        fit(model, examples, self.of_objects != fold, epochs, rng)
        return save({name: tensor.cpu() for name, tensor in model.state_dict().items()})


@dataclass(frozen=True)
class Opinions:
    """Of M pairs. Column 0 is predicate 1, since these have no background."""

    log_odds: np.ndarray  # [M] that a person labels the pair
    predicates: np.ndarray  # [M, P] the probability of each, if it is related
    labels: np.ndarray  # [M, P] the probability of each as its label, mistakes included


class HeldOut:
    """Asks about each pair the model that never trained on its image."""

    def __init__(self, folds: Folds, folder: Path) -> None:
        self.split, self._folds, self._models = folds.split, folds, []
        for fold in range(folds.count):
            model = PairModel(folds.split, folds.visual)
            with blame(_file(folder, fold), SafetensorError):
                model.load_state_dict(load_file(_file(folder, fold)))
            self._models.append(model.to(folds.device).eval())
        self._draw_rate = len(self.split.relations) / max(total_draw_weight(self.split), 1)

    def over_chunks(self, work: Callable[[Chunk], T]) -> list[T]:
        """The result for each chunk of the split, in order and on every rank. The ranks share the work."""
        ranks = distributed.world_size()
        own = islice(chunks_of(self.split), distributed.rank(), None, ranks)
        done = distributed.all_gather([work(chunk) for chunk in progress(own, "judging")])
        return [done[number % ranks][number // ranks] for number in range(sum(map(len, done)))]

    def of_pairs(
        self, pairs: np.ndarray, read: Callable[[Opinions, np.ndarray], np.ndarray], **how: bool
    ) -> np.ndarray:
        """[M, ...] what `read` takes from the opinions of some of `pairs` [M, 2], given their rows."""

        def work(chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
            rows = np.flatnonzero(chunk.holds(pairs))
            return rows, read(self.opinions(chunk.clues(pairs[rows], **how)), rows)

        rows, values = map(np.concatenate, zip(*self.over_chunks(work), strict=True))
        return values[np.argsort(rows)]

    @torch.no_grad()
    def opinions(self, clues: Clues) -> Opinions:
        log_odds = np.zeros(len(clues), np.float32)
        predicates, labels = np.zeros((2, len(clues), len(self.split.vocabulary.predicates) - 1), np.float32)
        folds = self._folds.of_objects[clues.pairs[:, 0]]
        for fold, model in enumerate(self._models):
            held_out = np.flatnonzero(folds == fold)
            for start in range(0, len(held_out), _PAIRS_PER_PASS):
                rows = held_out[start : start + _PAIRS_PER_PASS]
                related, logits = model(clues[rows])
                outputs = related, logits.softmax(dim=1), model.with_noise(logits)
                log_odds[rows], predicates[rows], labels[rows] = (output.cpu().numpy() for output in outputs)
        # Training saw only a sample of the unlabelled pairs.
        log_odds += np.log(self._draw_rate * draw_weights(self.split, clues.pairs))
        return Opinions(log_odds, predicates, labels)


def _file(folder: Path, fold: int) -> Path:
    return folder / f"fold-{fold}.safetensors"
