"""configs/boxes/best.yaml."""

from helpers import ROOT, nicest, read

from sgg.engine.checkpoint import Checkpoint

BEST = ROOT / "configs/boxes/best.yaml"


def test_it_beats_the_frequency_bias_and_its_checkpoint_scores_the_same(scenes, tmp_path):
    common = ["DATASETS.DIR", scenes, "REPORT", False, "TEST.TRADE_OFF", 0]
    short = ["SOLVER.MAX_ITER", 100, "SOLVER.WARMUP_ITERS", 10]
    nicest("train_net", "--config-file", BEST, *common, *short, "OUTPUT_DIR", tmp_path / "best").succeeded()
    counting = [
        *("MODEL.ROI_RELATION_HEAD.PREDICTOR", "FrequencyPredictor", "MODEL.ROI_RELATION_HEAD.PREDICT_USE_BIAS", True),
        *("OUTPUT_DIR", tmp_path / "freq"),
    ]
    nicest("train_net", "--config-file", BEST.with_name("baseline.yaml"), *common, *counting).succeeded()
    best, freq = (read(tmp_path / name / "results.json")["baseline"] for name in ("best", "freq"))
    assert best["R@20"] > freq["R@20"] + 5

    model = tmp_path / "best/baseline/model.safetensors"
    assert Checkpoint.load(model).settings["SOLVER.IMS_PER_BATCH"] == 4
    nicest(
        "test_net", "--config-file", BEST, *common, "MODEL.WEIGHT", model, "OUTPUT_DIR", tmp_path / "again"
    ).succeeded()
    assert read(tmp_path / "again/metrics.json")["Mean"] == best["Mean"]
