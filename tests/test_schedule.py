"""The light recipes' batch, steps and warm-up, which follow the size of the data."""

import re
from functools import cache

import pytest
from helpers import EVERYTHING, ROOT, TINY, as_arguments, copy_of, editing, make_split, row_of_boxes, train
from helpers import nicest as command

import nicest
from nicest.build.solver import fitted_to_data, step_count
from nicest.config import settings_under

BASELINE = "configs/boxes/baseline.yaml"
LIGHT = [path for name in ("boxes", "cached", "sgdet", "vrd") for path in sorted(ROOT.glob(f"configs/{name}/*.yaml"))]
BY_THE_RULE = {key: value for key, value in TINY.items() if not key.startswith("SOLVER")}


@cache
def split_of(images, without_relations=0):
    boxes = row_of_boxes(2)
    return make_split([(boxes, [1, 2], [(0, 1, 1)])] * images + [(boxes, [1, 2], [])] * without_relations)


def schedule(recipe, images, settings=None, without_relations=0):
    """The batch, the steps and the warm-up."""
    cfg = fitted_to_data(nicest.load_config(recipe, settings), split_of(images, without_relations))
    return cfg.SOLVER.IMS_PER_BATCH, step_count(cfg, images), cfg.SOLVER.WARMUP_ITERS


def steps_taken(config, data, output, settings=None):
    settings = BY_THE_RULE | {"DATASETS.DIR": data, "OUTPUT_DIR": output} | (settings or {})
    log = command("train_net", "--skip-test", "--config-file", config, *as_arguments(settings)).succeeded().err
    assert "inside its warm-up" not in log
    return {stage: int(steps) for stage, steps in re.findall(r"(\S+): training for at most (\d+) steps", log)}


@pytest.mark.parametrize(
    ("images", "expected"),
    [
        (30, (40, 45, 4)),
        (750, (40, 225, 22)),
        (3_404, (40, 511, 50)),
        (5_200, (40, 780, 50)),
        (104_000, (800, 780, 50)),
    ],
)
def test_the_baselines_schedule(images, expected):
    assert schedule(BASELINE, images) == expected


def test_images_without_relations_do_not_count():
    assert schedule(BASELINE, 30, without_relations=10_000) == schedule(BASELINE, 30)


@pytest.mark.parametrize("recipe", LIGHT, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_every_light_recipe_leaves_its_warm_up_and_takes_no_more_steps_on_huge_data(recipe):
    schedules = {images: schedule(recipe, images) for images in (30, 750, 5_200, 104_000)}
    assert all(steps >= max(40, 10 * warm_up) and warm_up for _, steps, warm_up in schedules.values())
    assert schedules[104_000][1] < 1.3 * schedules[5_200][1]


@pytest.mark.parametrize(
    ("images", "settings", "expected"),
    [
        (104_000, {"SOLVER.IMS_PER_BATCH": 40}, (40, 15_600, 50)),
        (104_000, {"SOLVER.IMS_PER_BATCH": 20, "SOLVER.LARGER_BATCH_ABOVE": 52_000}, (40, 15_600, 50)),
        (5_200, {"SOLVER.IMS_PER_BATCH": -1}, (65, 480, 48)),
        (30, {"SOLVER.IMS_PER_BATCH": -1}, (4, 450, 45)),
        (750, {"SOLVER.MAX_EPOCHS": 4}, (40, 75, 7)),
        (750, {"SOLVER.MAX_ITER": 30}, (40, 30, 3)),
        (30, {"SOLVER.MAX_ITER": 900, "SOLVER.MAX_EPOCHS": 0}, (40, 900, 50)),
        (30, {"SOLVER.WARMUP_ITERS": 50}, (40, 45, 50)),
    ],
)
def test_a_setting_is_meant_as_given_in_a_command_and_in_a_file(images, settings, expected, tmp_path):
    lines = [f"{key}: {value}" for key, value in ({"_BASE_": BASELINE} | settings).items()]
    (tmp_path / "mine.yaml").write_text("\n".join(lines))
    assert schedule(BASELINE, images, settings) == schedule(tmp_path / "mine.yaml", images) == expected


def test_a_setting_that_a_program_edits_is_meant_as_given(scenes, tmp_path):
    cfg = nicest.load_config(BASELINE, {"DATASETS.DIR": scenes, "OUTPUT_DIR": tmp_path})
    assert nicest.prepare(cfg).cfg.SOLVER.MAX_EPOCHS > 40
    cfg.defrost()
    cfg.SOLVER.MAX_EPOCHS = 2
    assert nicest.prepare(cfg).cfg.SOLVER.MAX_EPOCHS == 2


def test_the_papers_recipes_do_not_follow_the_data():
    cfg = nicest.load_config("configs/vg/motifs_predcls.yaml")
    for images in (30, 104_000):
        assert settings_under(fitted_to_data(cfg, split_of(images)), "SOLVER") == settings_under(cfg, "SOLVER")


def test_a_runs_own_config_gives_the_same_training(scenes, tmp_path):
    assert steps_taken(BASELINE, scenes, tmp_path, {"SOLVER.MORE_EPOCHS_BELOW": 240}) == {"baseline": 18}
    assert steps_taken(tmp_path / "config.yaml", scenes, tmp_path) == {}


def test_a_stage_whose_labels_cover_more_images_takes_the_baselines_steps(scenes, tmp_path):
    data = copy_of(scenes, tmp_path)
    with editing(data, "train") as document:
        kept = {image["id"] for image in document["images"][:15]}
        document["rel_annotations"] = [one for one in document["rel_annotations"] if one["image_id"] in kept]
    mining = {"NICE.NEG_NSD.GROUPS": "head,body,tail", "NICE.NEG_NSD.THRESHOLDS": "0,0,0"}
    settings = EVERYTHING | mining | {"NICE.NEG_NSD.MAX_MINED_SHARE": -1, "SOLVER.MORE_EPOCHS_BELOW": 240}
    steps = steps_taken("configs/boxes/nicest.yaml", data, tmp_path / "out", settings)
    assert [steps[stage] for stage in ("baseline", "nice", "nist")] == [9, 9, 9]


def test_resampling_takes_the_baselines_steps_unless_epochs_are_given(scenes, tmp_path):
    recipe, repeats = "configs/boxes/bi_level.yaml", {"BI_LEVEL.THRESHOLD": 0.5}
    assert steps_taken(recipe, scenes, tmp_path / "a", repeats | {"SOLVER.MORE_EPOCHS_BELOW": 60}) == {"baseline": 9}
    assert steps_taken(recipe, scenes, tmp_path / "b", repeats | {"SOLVER.MAX_EPOCHS": 6})["baseline"] > 12


def test_a_training_that_ends_inside_its_warm_up_says_so(scenes, tmp_path):
    log = train(scenes, tmp_path, {"SOLVER.WARMUP_ITERS": 6}, flags=["--skip-test"]).succeeded().err
    assert "training ends after 6 steps, inside its warm-up of 6" in log
