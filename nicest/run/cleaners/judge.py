"""The judge's own proposals: what models that never trained on an image would change in it."""

from pathlib import Path

from nice.changes import apply_changes
from nice.judge.proposals import propose
from nicest.config import Config
from nicest.registry import register_cleaner
from nicest.run.judge import Judging
from nicest.run.stages.cleaning import Cleaner, Proposals
from sgg.data.annotations import Annotations


@register_cleaner("judge")
class HeldOutCleaner(Cleaner):
    def __init__(self, cfg: Config, judging: Judging) -> None:
        self._judging = judging

    def propose(self, train: Annotations, folder: Path) -> Proposals:
        """Training takes only the exported changes, as the others are near misses."""
        judge = self._judging.judge
        changes = propose(judge)
        return Proposals(changes, apply_changes(train, judge.decide(changes)))
