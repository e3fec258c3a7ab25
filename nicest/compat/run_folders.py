"""Run folders of the releases that kept no record of what they wrote."""

_FILES = (
    *("model.safetensors", "best_step.json", "metrics.json", "hits.npz", "samples.json", "predictions.npz"),
    *("labels.safetensors", "changes.jsonl", "changes_summary.json"),
    *("label_chances.jsonl", "neighbourhoods.npz", "proposals.npz"),
)
UNRECORDED_STAGE_FILES = [f"{stage}/{name}" for stage in ("baseline", "nice", "nist", "detector") for name in _FILES]
