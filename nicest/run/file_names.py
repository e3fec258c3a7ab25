"""The files of a run's output folder. docs/training.md says what each holds."""

RESULTS_FILE, CONFIG_FILE, REPORT_FILE = "results.json", "config.yaml", "report.html"
RUN_CONFIG_FILE = "run_config.yaml"  # where config.yaml is a person's own
PREDICTIONS_FILE, EARLIER_PREDICTIONS_FILE = "predictions.npz", "earlier_predictions.npz"
LOG_FILE, WRITTEN_FILE = "log.txt", ".written.json"
CURVES_FOLDER, EARLIER_FOLDER = "tensorboard", "earlier"
# In a stage's folder.
MODEL_FILE = "model.safetensors"
METRICS_FILE, HITS_FILE, SAMPLES_FILE = "metrics.json", "hits.npz", "samples.json"
LABELS_FILE, CHANGES_FILE, NEIGHBOURHOODS_FILE = "labels.safetensors", "changes.jsonl", "neighbourhoods.npz"
PROPOSALS_FILE, SUMMARY_FILE, CHANCES_FILE = "proposals.npz", "changes_summary.json", "label_chances.jsonl"
FINDINGS_FILE = "findings.npz"
CALIBRATION_FILE, BEST_STEP_FILE = "calibration.json", "best_step.json"
OF_A_TEST = (METRICS_FILE, HITS_FILE, SAMPLES_FILE, PREDICTIONS_FILE)
# Beside the folders of a table's rows, whose names it holds.
ROWS_FILE = "rows.json"
