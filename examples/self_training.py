"""A stage of one's own: a second round, in which a model also learns from the pairs that an earlier one is sure of.

nicest train_net --plugin examples/self_training.py --config-file configs/demo.yaml \\
    PIPELINE.STAGES baseline,nice,self_training
"""

from pathlib import Path

import numpy as np

import nicest

SETTINGS = {
    "SELF_TRAINING.TEACHER": nicest.Setting("nice", "the stage or checkpoint that labels the unlabelled pairs"),
    "SELF_TRAINING.THRESHOLD": nicest.Setting(0.7, "the probability that a new label needs", within=(0, 1)),
}


@nicest.register_stage("self_training", SETTINGS)
class SelfTraining(nicest.Stage):
    def __init__(self, cfg: nicest.Config, training: nicest.Training) -> None:
        super().__init__(cfg, training.with_warm_start())
        self.teacher = nicest.trained_model(training, cfg.SELF_TRAINING.TEACHER)

    def train(self, folder: Path) -> None:
        train = self.training.data.train
        pairs = nicest.unlabelled_pairs(train)
        probabilities = self.teacher.probabilities(folder, nicest.unlabelled_pairs)[:, 1:]  # less the background
        sure = probabilities.max(axis=1) >= self.cfg.SELF_TRAINING.THRESHOLD
        predicates = probabilities.argmax(axis=1) + 1
        first_id = int(np.max(train.relations.ids)) + 1
        added = nicest.Relations.hard(pairs[sure], predicates[sure], nicest.Origin.MINED, first_id)
        self.fit(folder, train.with_relations(train.relations + added))
