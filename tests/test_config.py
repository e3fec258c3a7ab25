import codecs
import re
from itertools import chain

import pytest
from helpers import HEAD, ROOT, nicest, read, run_tiny, train

from nicest.build.training import stages_of
from nicest.config import load_config


def test_base_files_and_overrides(tmp_path):
    (tmp_path / "base.yaml").write_text("SEED: 1\nSOLVER: {MAX_ITER: 5, GAMMA: 0.5}")
    (tmp_path / "child.yaml").write_text("_BASE_: base.yaml\nSEED: 2\nSOLVER: {MAX_ITER: 6}")
    cfg = load_config(tmp_path / "child.yaml", ["SEED", "3"])
    assert (cfg.SEED, cfg.SOLVER.MAX_ITER, cfg.SOLVER.GAMMA) == (3, 6, 0.5)


def test_values_take_their_defaults_type(tmp_path):
    text = "OUTPUT_DIR: 007\nTEST:\n"
    text += "SOLVER:\n  BASE_LR: 1e-3\n  GAMMA: 1\n  MAX_ITER: 5e4\n  STEPS: (10, 20)\n  TO_VAL: no\n"
    (tmp_path / "c.yaml").write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())
    cfg = load_config(tmp_path / "c.yaml", ["PIPELINE.STAGES", "['nice', 'nist']"])
    solver = cfg.SOLVER
    assert repr([cfg.OUTPUT_DIR, solver.BASE_LR, solver.GAMMA, solver.MAX_ITER, solver.STEPS, solver.TO_VAL]) == (
        "['007', 0.001, 1.0, 50000, [10, 20], False]"
    )
    assert cfg.PIPELINE.STAGES == ["nice", "nist"]


def test_built_in_recipes_are_found_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.yaml").write_text("_BASE_: configs/boxes/nicest.yaml")
    assert load_config(tmp_path / "mine.yaml") == load_config(ROOT / "configs/boxes/nicest.yaml")


@pytest.mark.parametrize(
    "path", sorted((ROOT / "configs").rglob("*.yaml")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_a_dumped_recipe_loads_to_itself(path, tmp_path):
    cfg = load_config(path)
    (tmp_path / "dump.yaml").write_text(cfg.dump())
    assert load_config(tmp_path / "dump.yaml") == cfg


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"SOLVER.MAX_ITRE": 3}, ["SOLVER.MAX_ITRE", "did you mean SOLVER.MAX_ITER"]),
        ({"SOLVER.MAX_ITER": 2.5}, ["SOLVER.MAX_ITER", "whole"]),
        ({"SOLVER.BASE_LR": "nan"}, ["SOLVER.BASE_LR"]),
        ({"SOLVER.IMS_PER_BATCH": 0, "DATASETS.DIR": "unread"}, ["SOLVER.IMS_PER_BATCH", "at least 1, or -1"]),
        ({"DATASETS.NUM_VAL_IMAGES": -2}, ["DATASETS.NUM_VAL_IMAGES", "at least 0, or -1"]),
        ({"INPUT.FLIP": "maybe"}, ["INPUT.FLIP", "true or false"]),
        ({"NIST.WEIGHTING": "grop"}, ["NIST.WEIGHTING", "'grop'"]),
        ({"NICE.POS_NSD.QUANTILES": "0.5"}, ["QUANTILES", "3 values"]),
        ({"GROUPS.TAIL": "flying"}, ["GROUPS", "'flying'"]),
        ({"MODEL.DEVICE": "abacus"}, ["MODEL.DEVICE"]),
        ({"DATASETS.DIR": "nowhere"}, ["nowhere"]),
        ({"DATASETS.DIR": ""}, ["DATASETS.DIR"]),
    ],
)
def test_bad_settings_are_refused(scenes, tmp_path, settings, words):
    train(scenes, tmp_path, settings).refused(*words)


@pytest.mark.parametrize(
    "text", [None, "SEED: [", "- 1", "_BASE_: c.yaml", "_BASE_: gone.yaml", "SEED: !!python/object/apply:os.getpid []"]
)
def test_bad_files_are_refused(tmp_path, text):
    if text is not None:
        (tmp_path / "c.yaml").write_text(text)
    nicest("train_net", "--config-file", tmp_path / "c.yaml").refused("c.yaml")


def test_a_key_that_lacks_its_value_is_named():
    run = nicest("train_net", "SEED", 1, "MODEL.PRETRAINED_DETECTOR_CKPT", "GLOVE_DIR", "glove")
    run.refused("MODEL.PRETRAINED_DETECTOR_CKPT has no value")


def test_an_override_may_switch_off_what_is_not_built(tmp_path):
    (tmp_path / "c.yaml").write_text("MODEL: {ATTRIBUTE_ON: True, FBNET: {ARCH: default}}")
    nicest("train_net", "--config-file", tmp_path / "c.yaml").refused("MODEL.ATTRIBUTE_ON")
    assert load_config(tmp_path / "c.yaml", ["MODEL.ATTRIBUTE_ON", "False"]) == load_config(None)


def test_a_section_may_be_written_twice_but_not_a_key(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    text = "SOLVER: {GAMMA: 0.5}\nCACHE_DIR: null\nOUTPUT_DIR: ~/runs\nSOLVER: {MAX_ITER: 7}\n"
    (tmp_path / "c.yaml").write_text(text)
    cfg = load_config(tmp_path / "c.yaml")
    assert (cfg.SOLVER.GAMMA, cfg.SOLVER.MAX_ITER, cfg.CACHE_DIR, cfg.OUTPUT_DIR) == (0.5, 7, "", "/home/me/runs")
    (tmp_path / "c.yaml").write_text(text + "SOLVER: {GAMMA: 0.1}")
    nicest("train_net", "--config-file", tmp_path / "c.yaml").refused("SOLVER.GAMMA twice")


@pytest.mark.parametrize("steps", ["30,000", "12,500", "(10,000, 16,000)", "[30,000]", "1,000,000"])
def test_a_number_with_a_thousands_comma_is_no_list(tmp_path, steps):
    (tmp_path / "c.yaml").write_text(f"SOLVER:\n  STEPS: {steps}")
    nicest("train_net", "--config-file", tmp_path / "c.yaml").refused("c.yaml", "SOLVER.STEPS", "without commas")
    nicest("train_net", "SOLVER.STEPS", steps).refused("SOLVER.STEPS", "without commas")


def test_lists_of_numbers_that_are_clear():
    for text in ("(100,200)", "[100,200]", "100, 200"):
        assert load_config(None, ["SOLVER.STEPS", text]).SOLVER.STEPS == [100, 200]
    assert load_config(None, ["SOLVER.STEPS", "10000,16000"]).SOLVER.STEPS == [10000, 16000]
    assert load_config(None, ["DEMO.IMAGES", "200,100,100"]).DEMO.IMAGES == [200, 100, 100]


@pytest.mark.parametrize(
    ("setting", "unread_with", "read_with"),
    [
        ("INPUT.BRIGHTNESS: 0.2", ["FEATURES.MODE", "none"], []),
        ("INPUT.MIN_SIZE_TRAIN: (480, 600)", ["FEATURES.MODE", "none"], []),
        ("MODEL.BACKBONE.CONV_BODY: VGG-16", ["FEATURES.MODE", "none"], []),
        (f"{HEAD}.PREDICTOR: BGNNPredictor", ["MODEL.RELATION_ON", "False"], []),
    ],
)
def test_a_files_setting_blocks_only_the_runs_that_read_it(tmp_path, setting, unread_with, read_with):
    (tmp_path / "c.yaml").write_text(setting)
    key, value = setting.split(": ")
    assert load_config(tmp_path / "c.yaml", unread_with) == load_config(None, unread_with)
    nicest("train_net", "--config-file", tmp_path / "c.yaml", *read_with).refused(key)
    nicest("train_net", *unread_with, key, value).refused(key)


def test_an_unknown_context_layer_blocks_only_the_causal_model(scenes, tmp_path):
    settings = {f"{HEAD}.CAUSAL.CONTEXT_LAYER": "mine", "SOLVER.MAX_ITER": 0}
    train(scenes, tmp_path, settings, flags=["--skip-test"]).succeeded()
    train(scenes, tmp_path, settings | {f"{HEAD}.PREDICTOR": "CausalAnalysisPredictor"}).refused(
        "CONTEXT_LAYER", "mine"
    )


def test_a_relation_recipe_can_train_its_own_detector(tmp_path):
    (tmp_path / "c.yaml").write_text("PIPELINE.STAGES: [baseline, nice]\nMODEL.PRETRAINED_DETECTOR_CKPT: later.pth")
    detector = ["MODEL.RELATION_ON", "False"]
    assert load_config(tmp_path / "c.yaml", detector) == load_config(None, detector)


def test_a_forks_yaml_with_its_own_names_and_ways_of_training(scenes, finished, tmp_path):
    (tmp_path / "c.yaml").write_text(
        "_BASE_: configs/boxes/baseline.yaml\n"
        "DATASETS: {TRAIN: [shelves_train, more_train], VAL: [shelves_val], TEST: [shelves_val]}\n"
        "SOLVER: {WARMUP_METHOD: constant, OPTIMIZER: Lion}"
    )
    weights = {"MODEL.WEIGHT": finished / "baseline/model.safetensors"}
    run_tiny("test_net", scenes, tmp_path, weights, tmp_path / "c.yaml").succeeded()
    assert read(tmp_path / "metrics.json")["protocol"]["split"] == "val"
    train(scenes, tmp_path, config=tmp_path / "c.yaml").refused("SOLVER.")


def test_stages_run_in_one_order_however_they_are_listed():
    assert stages_of(load_config(None, ["PIPELINE.STAGES", "nist,baseline"])) == ["baseline", "nist"]
    assert stages_of(load_config(None, ["MODEL.RELATION_ON", "False"])) == ["detector"]


def test_a_detectors_file_may_have_any_keys_for_relations(tmp_path):
    (tmp_path / "base.yaml").write_text(f"{HEAD}.FEATURE_EXTRACTOR: Motifs\nTEST: {{RELATION: {{GRAPH_IOU_ON: true}}}}")
    (tmp_path / "c.yaml").write_text(f"_BASE_: base.yaml\nMODEL: {{RELATION_ON: false}}\n{HEAD}.EMBED_DIM: [1, 2]")
    detector = ["MODEL.RELATION_ON", "False"]
    assert load_config(tmp_path / "c.yaml") == load_config(tmp_path / "base.yaml", detector)
    assert load_config(tmp_path / "c.yaml") == load_config(None, detector)
    relations = ["--config-file", tmp_path / "c.yaml", "MODEL.RELATION_ON", "True"]
    nicest("train_net", *relations).refused("base.yaml", "TEST.RELATION.GRAPH_IOU_ON")


@pytest.mark.parametrize(
    ("text", "options", "recipe"),
    [
        ("SEED: 1", [f"{HEAD}.PREDICTOR", "MotifConfidencePredictor", "GROUPS", "tail", "TYPE", "nice"], "nicest"),
        ("MODEL: {ROI_BOX_HEAD: {VG_NUM_CLASSES: 151}}", [], "gcl"),
        (None, ["GLOBAL_SETTING.RELATION_PREDICTOR", "MotifsLike_GCL"], "gcl"),
        ("DEBUG: false\nWSUPERVISE: {METHOD: None}", [], "ietrans"),
        ("SEED: 1", ["TEST.METRIC", "R"], "ietrans"),
    ],
)
def test_a_forks_keys_lead_to_the_recipe_that_serves_here(tmp_path, text, options, recipe):
    if text:
        (tmp_path / "c.yaml").write_text(text)
    run = nicest("train_net", "--config-file", tmp_path / "c.yaml", *options)
    run.refused(f"configs/boxes/{recipe}.yaml", "docs/moving-over.md")
    advised = re.findall(r"([A-Z]+\.[A-Z]+) ([a-z,]+)", run.err.partition("Here")[2])
    cfg, of_recipe = load_config(None, list(chain(*advised))), load_config(ROOT / f"configs/boxes/{recipe}.yaml")
    assert advised and set(cfg.PIPELINE.STAGES) <= set(of_recipe.PIPELINE.STAGES)
    assert (cfg.LOSS.NAME, cfg.CLEANING.METHOD) == (of_recipe.LOSS.NAME, of_recipe.CLEANING.METHOD)


@pytest.mark.parametrize("key", [f"{HEAD}.USE_BINARY_LOSS", f"{HEAD}.MAX_PROPOSAL_PAIR", "SOLVER.TO_TRAIN"])
def test_a_key_that_only_shares_its_section_is_not_suggested(key):
    nicest("train_net", key, 1).refused(key, "docs/settings.md")
