"""Run folders of the releases that kept no record of what they wrote."""

from pathlib import Path

_FILES = (
    *("model.safetensors", "best_step.json", "metrics.json", "hits.npz", "samples.json", "predictions.npz"),
    *("labels.safetensors", "changes.jsonl", "changes_summary.json"),
    *("label_chances.jsonl", "neighbourhoods.npz", "proposals.npz"),
)
UNRECORDED_STAGE_FILES = [f"{stage}/{name}" for stage in ("baseline", "nice", "nist", "detector") for name in _FILES]


def may_be_saved_config(path: Path) -> bool:
    """Those releases wrote neither a comment nor a base."""
    return not any(mark in path.read_bytes() for mark in (b"#", b"_BASE_"))
