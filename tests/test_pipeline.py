"""Stages, their cache, and the files that a run leaves."""

import re
import shutil

import numpy as np
import pytest
from helpers import (
    EVERYTHING,
    HEAD,
    MODELS,
    copy_of,
    editing,
    made,
    nicest,
    read,
    run_tiny,
    same_weights,
    train,
    weights,
)
from safetensors import safe_open
from safetensors.torch import save_file

from nicest.model.checkpoints import own_config
from nicest.run.file_names import LABELS_FILE
from sgg.models.layers import FrequencyBias

STAGES = ("baseline", "nice", "nist")


@pytest.fixture
def output(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "out")


def test_a_second_run_makes_nothing_even_elsewhere(scenes, finished, output, tmp_path):
    assert made(train(copy_of(scenes, tmp_path), output, EVERYTHING)) == set()
    assert read(output / "results.json") == read(finished / "results.json")


@pytest.mark.parametrize(
    ("settings", "again"),
    [
        ({"NIST.WEIGHTING": "fixed"}, {"nist", "nist-test"}),
        ({"NICE.NSC.K": 1}, {"nice-labels", "nice", "nice-test", "nist", "nist-test"}),
        ({"NICE.LOSS": "binary_cross_entropy"}, {"nice", "nice-test", "nist", "nist-test"}),
        ({"NICE.BIAS_FROM": "original"}, {"nice", "nice-test", "nist", "nist-test"}),
        ({"TEST.RELATION.IOU_THRESHOLD": 0.7}, {"baseline-test", "nice-test", "nist-test"}),
    ],
)
def test_a_change_makes_only_what_depends_on_it(scenes, finished, output, settings, again):
    run = train(scenes, output, EVERYTHING | settings)
    assert made(run) == again
    assert f"changed since the last run here: {next(iter(settings))}" in run.err
    for stage in STAGES:
        assert same_weights(weights(output, stage), weights(finished, stage)) == (stage not in again)
    assert made(train(scenes, output, EVERYTHING)) == set()  # the old entries are still there


WARM = EVERYTHING | {"PIPELINE.WARM_START": 0.5}


def test_a_warm_start_takes_a_share_of_the_steps(scenes, output):
    run = train(scenes, output, WARM | {"NICE.NEG_NSD.STEPS_FACTOR": 0.3})
    assert "baseline" not in made(run)
    steps = dict(re.findall(r"(\S+): training for at most (\d+) steps", run.err))
    assert steps == {"neg-nsd": "2", "nice": "3", "nist": "3"}


def test_a_warm_start_goes_on_from_the_baselines_weights(scenes, finished, output):
    def distance(folder, stage):
        own, baseline = weights(folder, stage), weights(folder, "baseline")
        return sum(float(abs(own[name] - baseline[name]).sum()) for name in own if name.endswith(".weight"))

    train(scenes, output, WARM | {"PIPELINE.WARM_START": 0.01}).succeeded()  # one step, from the warm-up's low rate
    for stage in ("nice", "nist"):
        assert 0 < distance(output, stage) < 0.2 * distance(finished, stage)


def test_a_warm_start_trains_the_baseline_that_it_needs(scenes, output, tmp_path):
    settings = WARM | {"PIPELINE.STAGES": "nice,nist", "NICE.LABELS": output / "nice" / LABELS_FILE}
    assert "baseline" in made(train(scenes, tmp_path / "alone", settings))
    train(scenes, output, WARM).succeeded()
    assert same_weights(weights(tmp_path / "alone", "nist"), weights(output, "nist"))


def test_a_warm_start_leaves_freq_to_count_the_cleaned_labels(scenes, finished, tmp_path):
    freq = {f"{HEAD}.PREDICTOR": "FrequencyPredictor", "NICE.LABELS": finished / "nice" / LABELS_FILE}
    train(scenes, tmp_path, WARM | freq | {"PIPELINE.STAGES": "baseline,nice"}).succeeded()
    assert not same_weights(weights(tmp_path, "nice"), weights(tmp_path, "baseline"))


def test_a_warm_start_counts_a_prior_that_does_not_train_anew(scenes, finished, tmp_path, monkeypatch):
    def frozen(self, *sizes, build=FrequencyBias.__init__):
        build(self, *sizes)
        self.requires_grad_(False)

    monkeypatch.setattr(FrequencyBias, "__init__", frozen)
    settings = {"PIPELINE.STAGES": "baseline,nice", "NICE.LABELS": finished / "nice" / LABELS_FILE}
    train(scenes, tmp_path, WARM | settings).succeeded()
    of_baseline, of_nice = (weights(tmp_path, stage)["relation.head.frequency.bias"] for stage in ("baseline", "nice"))
    assert (of_baseline != of_nice).any()


def test_edited_labels_give_the_result_of_a_fresh_run(scenes, finished, output, tmp_path):
    data = copy_of(scenes, tmp_path)
    with editing(data, "train") as document:
        for relation in document["rel_annotations"][:30]:
            relation["predicate_id"] = 5
    for folder in (output, tmp_path / "fresh"):
        train(data, folder, EVERYTHING).succeeded()
    assert same_weights(weights(output, "nist"), weights(tmp_path / "fresh", "nist"))
    assert not same_weights(weights(output, "nist"), weights(finished, "nist"))


def test_validation_and_test_labels_reach_no_weights(scenes, finished, tmp_path):
    data = copy_of(scenes, tmp_path)
    for split in ("val", "test"):
        with editing(data, split) as document:
            for relation in document["rel_annotations"]:
                relation["predicate_id"] = 14
    train(data, tmp_path / "out", EVERYTHING).succeeded()
    assert all(same_weights(weights(tmp_path / "out", stage), weights(finished, stage)) for stage in STAGES)


def test_the_three_commands_agree(scenes, finished, tmp_path):
    """With no config file, the checkpoint describes itself."""
    settings = ["MODEL.WEIGHT", finished / "nist/model.safetensors", "DATASETS.DIR", scenes, "OUTPUT_DIR", tmp_path]
    nicest("test_net", *settings, "TEST.SAVE_PREDICTIONS", True, "DATALOADER.NUM_WORKERS", 0).succeeded()
    files = ["--dataset", scenes, "--predictions", tmp_path / "predictions.npz", "--output", tmp_path / "again.json"]
    nicest("evaluate", *files, "--task", "predcls").succeeded()
    trained = {key: value for key, value in read(finished / "results.json")["nist"].items() if "@" in key}
    assert len(trained) == 24
    for name in ("metrics.json", "again.json"):
        assert {key: read(tmp_path / name)[key] for key in trained} == pytest.approx(trained)


def predictions(data, checkpoint, folder, settings=None):
    settings = {"MODEL.WEIGHT": checkpoint, "TEST.SAVE_PREDICTIONS": True, **(settings or {})}
    run_tiny("test_net", data, folder, settings).succeeded()
    return dict(np.load(folder / "predictions.npz"))


def test_a_prediction_does_not_depend_on_its_batch(scenes, finished, tmp_path):
    checkpoint = finished / "baseline/model.safetensors"
    alone, together = (predictions(scenes, checkpoint, tmp_path, {"TEST.IMS_PER_BATCH": size}) for size in (1, 5))
    assert len(alone) == 5 * 12
    for name, array in alone.items():
        assert together[name] == pytest.approx(array, abs=1e-5)


def test_images_with_300_boxes_one_box_or_none(scenes, finished, tmp_path):
    data = copy_of(scenes, tmp_path)
    with editing(data, "test") as document:
        for count in (300, 1, 0):
            document["images"].append({"id": f"n{count}", "file_name": "x.jpg", "width": 400, "height": 400})
            document["annotations"] += [
                {"id": f"{count}-{n}", "image_id": f"n{count}", "category_id": 1, "bbox": [n, n, 9, 9]}
                for n in range(count)
            ]
    saved = predictions(data, finished / "baseline/model.safetensors", tmp_path, {"TEST.IMS_PER_BATCH": 1})
    assert [saved[f"n{count}/predicate_scores"].shape for count in (300, 1, 0)] == [(89_700, 15), (0, 15), (0, 15)]


def test_checkpoints_that_do_not_fit_are_refused(scenes, finished, tmp_path):
    def test(path, settings=None):
        return run_tiny("test_net", scenes, tmp_path, {"MODEL.WEIGHT": path, **(settings or {})})

    good = finished / "baseline/model.safetensors"
    test(finished / "baseline").refused("is a folder")
    test(tmp_path / "absent.safetensors").refused("absent.safetensors")
    test(good, {f"{HEAD}.CONTEXT_POOLING_DIM": 32}).refused("relation.head.pair.join.weight")
    test(good, {f"{HEAD}.PREDICT_USE_BIAS": False}).refused("relation.head.frequency.bias")
    (tmp_path / "cut.safetensors").write_bytes(good.read_bytes()[:-100])
    test(tmp_path / "cut.safetensors").refused("cut.safetensors")

    tensors, metadata = weights(finished), safe_open(good, "pt").metadata()
    save_file(
        tensors, tmp_path / "new.safetensors", {"nicest": metadata["nicest"].replace('"format": 1', '"format": 99')}
    )
    test(tmp_path / "new.safetensors").refused("version 99", "upgrade")
    del tensors["relation.head.classify.bias"]
    save_file(tensors, tmp_path / "short.safetensors", metadata)
    test(tmp_path / "short.safetensors").refused("lacks relation.head.classify.bias")


def test_what_a_killed_attempt_left_is_swept_away(scenes, finished, output):
    for stage in ("nice-labels", "nice"):
        recipe = read(output / f"stages/{stage}.json")
        (done,) = (file.parent for file in output.glob("cache/*/stage.json") if read(file)["recipe"] == recipe)
        shutil.rmtree(done)
        (done.with_suffix(".partial") / ".scratch").mkdir(parents=True)
        for name in (".scratch/features.tmp", f".{'a' * 32}.tmp"):
            (done.with_suffix(".partial") / name).write_text("half")
    assert made(train(scenes, output, EVERYTHING)) == {"nice-labels", "nice"}
    assert sorted(file.name for file in (output / "nice").iterdir()) == sorted(
        file.name for file in (finished / "nice").iterdir()
    )
    assert same_weights(weights(output, "nice"), weights(finished, "nice"))


def test_writing_over_an_output_does_not_reach_the_cache(scenes, tmp_path):
    train(scenes, tmp_path).succeeded()
    before = (tmp_path / "baseline/model.safetensors").read_bytes()
    (tmp_path / "baseline/model.safetensors").write_bytes(b"other")
    train(scenes, tmp_path).succeeded()
    assert (tmp_path / "baseline/model.safetensors").read_bytes() == before


def test_fine_tuning(scenes, finished, output, tmp_path):
    start = {"MODEL.WEIGHT": output / "nice/model.safetensors", "SOLVER.MAX_ITER": 0}
    train(scenes, tmp_path / "tuned", start).succeeded()
    assert same_weights(weights(tmp_path / "tuned"), weights(finished, "nice"))
    train(scenes, output, EVERYTHING | start).refused("overwrite")


def test_a_test_time_setting_is_scored_and_saved_without_training_again(scenes, tmp_path):
    def run(effect):
        settings = MODELS["motifs_tde"] | {f"{HEAD}.CAUSAL.EFFECT_TYPE": effect, "PIPELINE.STAGES": "baseline,nist"}
        return made(train(scenes, tmp_path, settings | {"NIST.TAIL_TEACHER": "baseline"}))

    run("TDE")
    assert run("none") == {"baseline-test", "nist", "nist-test"}
    assert own_config(tmp_path / "baseline/model.safetensors").MODEL.ROI_RELATION_HEAD.CAUSAL.EFFECT_TYPE == "none"


def test_a_checkpoint_remembers_its_split_and_groups(scenes, tmp_path):
    data = copy_of(scenes, tmp_path)
    shutil.rmtree(data / "val")
    train(data, tmp_path, {"DATASETS.NUM_VAL_IMAGES": 2, "DATASETS.TO_TEST": "val"}).succeeded()
    settings = ["DATASETS.DIR", data, "DATASETS.TO_TEST", "val", "OUTPUT_DIR", tmp_path / "again"]
    nicest("test_net", "MODEL.WEIGHT", tmp_path / "baseline/model.safetensors", *settings).succeeded()
    trained, again = read(tmp_path / "results.json")["baseline"], read(tmp_path / "again/metrics.json")
    assert again["protocol"]["images"] == 2 and again["per_group"] == trained["per_group"]


def test_an_output_folder_alone_names_its_last_stage(output):
    assert str(output / "nist/model.safetensors") in nicest("test_net", "OUTPUT_DIR", output).succeeded().err


def test_only_clean_labels_asks_the_judge_about_nices_labels(scenes, output):
    assert not list(output.glob("stages/nice-judge.json")) and not (output / "nice/label_chances.jsonl").exists()
    assert made(train(scenes, output, EVERYTHING | {"JUDGE.MIN_CHANCE": 0.9})) == set()
    assert made(run_tiny("clean_labels", scenes, output)) == {"nice-judge", "nice-verdicts"}
    assert made(run_tiny("clean_labels", scenes, output, {"JUDGE.MIN_CHANCE": 0.9})) == {"nice-verdicts"}
    chances = (output / "cleaned/label_chances.jsonl").read_bytes()
    given = {"NICE.LABELS": output / "nice/labels.safetensors", "CACHE_DIR": output / "cache"}
    run_tiny("clean_labels", scenes, output / "given", given).succeeded()
    assert (output / "given/cleaned/label_chances.jsonl").read_bytes() == chances
