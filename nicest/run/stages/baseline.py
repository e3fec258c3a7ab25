"""The baseline stage: the config's model, trained on the labels as they are."""

from pathlib import Path

from nicest.registry import register_stage
from nicest.run.stage import Stage


@register_stage("baseline")
class BaselineStage(Stage):
    def train(self, folder: Path) -> None:
        self.fit(folder, self.training.data.train)
