"""What a cleaning leaves in the output folder: the log of its changes and, for `clean_labels`, the data set."""

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from nice.change_log import change_entries, label_entries
from nice.changes import Kind, apply_changes
from nice.decisions import Decisions, with_decisions
from nice.export import cleaned_contents
from nice.judge.findings import Findings
from nice.judge.habits import NO_HABIT, Habit
from nice.ledger import NO_GROUP, NO_PARTNER, UNDECIDED, Ledger, State
from nice.record import load_labels, load_proposals, save_labels, save_proposals
from nicest.build.data import reader_of
from nicest.compat.earlier_labels import changes_between
from nicest.run.file_names import (
    CHANCES_FILE,
    CHANGES_FILE,
    FINDINGS_FILE,
    LABELS_FILE,
    NEIGHBOURHOODS_FILE,
    PROPOSALS_FILE,
    REPORT_FILE,
    SUMMARY_FILE,
)
from nicest.run.output_folder import OutputFolder
from nicest.run.records import files_of
from nicest.run.workspace import Workspace
from sgg.data.annotations import Annotations
from sgg.data.documents import Document, read_documents
from sgg.data.readers import coco, split_file
from sgg.errors import UserError, some_of
from sgg.files import collector_paused, json_text, read_json, write_bytes

_MOST_NAMED = 20

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cleaned:
    evidence: Path  # the cleaning's cache entry
    ledger: Ledger
    labels: Annotations  # what the nice stage trains on
    label_chances: np.ndarray  # [R] that each label of the input is right; NaN if it was not judged
    habits: tuple[Habit, ...]
    habit_of: np.ndarray  # [R] which of `habits` each label falls under, or NO_HABIT

    @classmethod
    def load(cls, evidence: Path, train: Document, decisions: Decisions | None = None) -> Self:
        """With `decisions`, the labels to train on are those of the reviewed export, and the judge learns from them."""
        labels = load_labels(evidence / LABELS_FILE, train.split)
        if (evidence / PROPOSALS_FILE).exists():
            proposals, chances = load_proposals(evidence / PROPOSALS_FILE, train.split)
        else:
            proposals = changes_between(train.split, labels, evidence / CHANGES_FILE)
            chances = np.full(len(train.split.relations), np.nan)
        habits: tuple[Habit, ...] = ()
        habit_of = np.full(len(chances), NO_HABIT)
        if (evidence / FINDINGS_FILE).exists():
            findings = Findings.load(evidence / FINDINGS_FILE, train.split)
            habits, habit_of = findings.habits, findings.habit_of
            if decisions:
                seen = decisions.decided_with == NO_GROUP  # of the rest, it would only learn its own guesses
                proposals, findings = findings.taught(proposals, decisions.about[seen], decisions.chosen[seen])
                chances = findings.chances
        ledger = Ledger.of(train, proposals)
        if decisions:
            ledger = with_decisions(ledger, decisions, chances)
            labels = apply_changes(train.split, ledger.changes)
        return cls(evidence, ledger, labels, chances, habits, habit_of)


@collector_paused()
def documents_of(workspace: Workspace) -> dict[str, Document]:
    """The data set's splits as the export writes them, before any change."""
    folder = split_file.source_of(workspace.data_folder)
    read_files = reader_of(workspace.cfg, folder).traits.get("documents")
    files = read_files(folder) if read_files else {}
    return read_documents(workspace.data, files, dealt_anew=folder != workspace.data_folder)


def change_log(workspace: Workspace, evidence: Path) -> dict[str, bytes]:
    """By file name. It is not kept in the cache, as it has the files' own ids, on which no cached work depends."""
    cleaned = Cleaned.load(evidence, documents_of(workspace)["train"])
    return dict(_log(cleaned))


def publish_export(cleaned: Cleaned, documents: dict[str, Document], folder: Path, *, report: Path) -> None:
    """The data set in the COCO form with its training split cleaned, and the log and the cleaner's files beside it.

    An export that differs from this one moves to earlier/<number>, with its `report`.
    """
    ledger, output, earlier_decisions = cleaned.ledger, OutputFolder(folder.parent), _decisions_in(folder)
    stale = [folder / name for name in (CHANCES_FILE, FINDINGS_FILE, NEIGHBOURHOODS_FILE)]
    with output.publishing(stale=stale, companions=[report, folder / REPORT_FILE]) as new:
        _write_export(cleaned, documents, folder, into=new / folder.name)
    logger.info("%s", _summary_text(ledger))
    for habit in cleaned.habits:
        logger.warning("%s", habit.sentence)
    _warn_of_open_decisions(ledger, folder)
    if output.earlier and earlier_decisions > ledger.decided.sum():
        logger.warning(
            "the export that was here had %d decisions applied, and this one has %d. It is kept as %s; "
            "to have them all, give each of their files with --decisions",
            *(earlier_decisions, ledger.decided.sum(), output.earlier / folder.name),
        )


def _write_export(cleaned: Cleaned, documents: dict[str, Document], folder: Path, *, into: Path) -> None:
    """Its files are written `into` one folder, to be moved to `folder`."""
    ledger = cleaned.ledger
    for name, text in _log(cleaned):
        write_bytes(into / name, text)
    save_labels(into / LABELS_FILE, cleaned.labels, ledger.split)
    behind_labels = ledger.proposals if (ledger.chosen == UNDECIDED).all() else ledger.changes
    save_proposals(into / PROPOSALS_FILE, behind_labels, cleaned.label_chances, ledger.split)
    for file in files_of(cleaned.evidence):
        if file.name not in (LABELS_FILE, PROPOSALS_FILE, CHANGES_FILE):
            write_bytes(into / file.name, file.read_bytes())
    for name, document in documents.items():
        contents = document.moved_to(folder / name)
        if name == "train":
            contents = cleaned_contents(ledger, contents)
        write_bytes(into / name / coco.FILE_NAME, _json_lines([contents]))


def _decisions_in(folder: Path) -> int:
    """How many were applied to the export there."""
    with suppress(UserError, KeyError, TypeError, AttributeError):
        summary = read_json(folder / SUMMARY_FILE)
        unseen = sum(group["accepted_unseen"] + group["rejected_unseen"] for group in summary.get("groups", []))
        return int(sum(summary["decisions"].values()) + unseen)
    return 0


def _summary_text(ledger: Ledger) -> str:
    summary = ledger.summary
    mined, corrected, dropped = (summary["changes"][kind] for kind in ("mined", "corrected", "dropped"))
    text = (
        f"{summary['labels_before']:,} labels + {mined['exported']:,} mined - {dropped['exported']:,} dropped "
        f"= {summary['labels_after']:,} in the export, of which {corrected['exported']:,} are corrected; "
        f"{(ledger.states == State.HELD_BACK).sum():,} proposals are held back for review"
    )
    if seen := ledger.seen.sum():
        rejected = (ledger.states[ledger.seen] == State.REJECTED).sum()
        text += f"; {seen:,} decisions are applied, and reject {rejected:,} proposals"
    accepted, rejected = (sum(one[key] for one in summary["groups"]) for key in ("accepted_unseen", "rejected_unseen"))
    if accepted or rejected:
        text += f"; {accepted:,} proposals are accepted and {rejected:,} rejected with their groups, unseen"
    return text


def _warn_of_open_decisions(ledger: Ledger, folder: Path) -> None:
    for line in ledger.not_applied[:_MOST_NAMED]:
        logger.warning("not applied: %s", line)
    if (more := len(ledger.not_applied) - _MOST_NAMED) > 0:
        logger.warning("not applied: %d more, which %s lists", more, folder / SUMMARY_FILE)
    dropped = ledger.decided & ledger.changes.exported & (ledger.changes.kinds == Kind.DROPPED)
    halves = dropped & (ledger.partners != NO_PARTNER) & (ledger.states[ledger.partners] == State.HELD_BACK)
    if ids := [str(ledger.relation_ids[row]) for row in np.flatnonzero(halves)]:
        logger.warning(
            "dropped and not turned round, as the other half of the swap is undecided: relation %s", some_of(ids)
        )


def _log(cleaned: Cleaned) -> Iterator[tuple[str, bytes]]:
    yield CHANGES_FILE, _json_lines(change_entries(cleaned.ledger, cleaned.labels))
    summary = cleaned.ledger.summary | {"habits": list(map(asdict, cleaned.habits))}
    yield SUMMARY_FILE, json_text(summary).encode(errors="backslashreplace")
    if not np.isnan(cleaned.label_chances).all():
        yield CHANCES_FILE, _json_lines(label_entries(cleaned.ledger.document, cleaned.label_chances))


def _json_lines(values: Iterable[Any]) -> bytes:
    """Whatever Python read from a user's file is written back, even NaN or half of a surrogate pair."""
    return b"".join(json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace") + b"\n" for value in values)
