"""The starter on the user's own predicates: as it is, and fine-tuned by configs/finetune.yaml."""

import json
import runpy

import numpy as np
import pytest
from helpers import HEAD, ROOT, nicest, read, same_weights, train, weights
from PIL import Image
from safetensors.torch import load_file

import nicest as api
from nicest.model.checkpoints import STARTER
from sgg.engine.checkpoint import Checkpoint
from sgg.errors import UserError
from sgg.pretrained.text_encoder import TextEncoder

PHOTO = Image.new("RGB", (400, 400), "grey")
RIDER = {"person": [150, 40, 240, 260], "horse": [70, 150, 340, 390], "hat": [170, 35, 220, 65]}
FILE = "_annotations.coco.json"

pytestmark = pytest.mark.usefixtures("encoded")


def graph_of(predictor, labels=tuple(RIDER)):
    return predictor(PHOTO, list(RIDER.values()), list(labels))


def write_riders(folder, count, classes=("hat", "pony", "person"), predicates=("has on", "under", "rides")):
    """Images of a person who wears the first class and rides the second, with the first and the last predicate."""
    rng, boxes = np.random.default_rng(count), np.array([RIDER[name] for name in ("hat", "horse", "person")])
    data = {"images": [], "annotations": [], "rel_annotations": []}
    for key, names in (("categories", classes), ("rel_categories", predicates)):
        data[key] = [{"id": label, "name": name} for label, name in enumerate(names, 1)]
    for image in range(count):
        data["images"].append({"id": image, "file_name": f"{folder.name}{image}.jpg", "width": 400, "height": 400})
        for row, (x1, y1, x2, y2) in enumerate((boxes + rng.integers(-8, 9, (3, 4))).tolist()):
            box = {"id": 3 * image + row, "category_id": row + 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            data["annotations"].append({"image_id": image, **box})
        for row, predicate in ((0, 1), (1, 3)):
            ends = {"subject_id": 3 * image + 2, "object_id": 3 * image + row}
            data["rel_annotations"].append(
                {"id": 2 * image + row, "image_id": image, "predicate_id": predicate, **ends}
            )
    folder.mkdir(parents=True)
    (folder / FILE).write_text(json.dumps(data))


def fine_tune(data, output, *settings):
    places = ["DATASETS.DIR", data, "OUTPUT_DIR", output, "REPORT", False]
    return nicest("train_net", "--config-file", ROOT / "configs/finetune.yaml", *places, *settings)


def scored(checkpoint, data, output):
    return nicest("test_net", "MODEL.WEIGHT", checkpoint, "DATASETS.DIR", data, "OUTPUT_DIR", output)


def test_known_predicates_keep_their_scores_and_need_no_encoder(encoded):
    chosen = graph_of(api.Predictor(predicates=["wearing", "riding"]))
    assert {one["predicate"] for one in chosen.relations} == {"wearing", "riding"} and not encoded
    riding = next(one for one in graph_of(api.Predictor()).relations if one["predicate"] == "riding")
    assert riding in chosen.relations


def test_a_new_predicate_is_read_as_the_known_one_that_it_resembles():
    predictor = api.Predictor(predicates=["rides", "has on"])
    assert predictor.vocabulary.predicates[1:] == ("rides", "has on")
    graph = graph_of(predictor, ["person", "pony", "hat"])
    assert set(graph.triplets(2)) == {("person", "rides", "pony"), ("person", "has on", "hat")}


def test_a_pair_is_not_forced_on_a_predicate_that_fits_it_badly():
    relations = graph_of(api.Predictor(predicates=["rides"])).relations
    scores = {(one["subject"], one["object"]): one["score"] for one in relations}
    assert scores[0, 1] > 0.1 > 0.01 > scores[0, 2]


def test_another_model_takes_only_predicates_of_its_own(finished):
    checkpoint = finished / "baseline/model.safetensors"
    vocabulary = api.Predictor(checkpoint).vocabulary
    graph = graph_of(api.Predictor(checkpoint, predicates=vocabulary.predicates[-1:]), vocabulary.classes[1:4])
    assert {one["predicate"] for one in graph.relations} == {vocabulary.predicates[-1]}
    with pytest.raises(UserError, match="does not know the predicate 'rides'"):
        api.Predictor(checkpoint, predicates=["rides"])


def test_another_text_encoder_is_refused(monkeypatch):
    monkeypatch.setattr(TextEncoder, "__call__", lambda self, names, width: np.ones((len(names), width), np.float32))
    with pytest.raises(UserError, match="another TEXT_ENCODER"):
        api.Predictor(predicates=["rides"])


def test_the_starter_is_scored_on_a_test_split_of_other_names(tmp_path):
    write_riders(tmp_path / "data/test", 5)
    scored("starter", tmp_path / "data", tmp_path / "out").succeeded()
    assert read(tmp_path / "out/metrics.json")["R@100"] == 100


def test_the_starter_records_its_images_and_its_encoders_commit():
    saved = Checkpoint.load(STARTER)
    assert len(saved.trained_on) > 16 * 6000 and len(saved.settings["TEXT_ENCODER"].partition("@")[2]) == 40


def test_names_that_mean_nothing_are_learnt_from_a_few_images(tmp_path):
    classes, predicates = ("帽", "馬", "人"), ("R1", "R2", "R3")
    for split, count in (("train", 12), ("test", 5)):
        write_riders(tmp_path / "data" / split, count, classes, predicates)
    fine_tune(tmp_path / "data", tmp_path / "out").succeeded()
    checkpoint = tmp_path / "out/baseline/model.safetensors"
    graph = graph_of(api.Predictor(checkpoint), classes[::-1])
    assert set(graph.triplets(2)) == {("人", "R3", "馬"), ("人", "R1", "帽")}
    own = weights(tmp_path / "out")["relation.context.own.weight"][1:]
    assert (own[0] - own[1]).abs().max() > 0.1

    # The recipe's MODEL.WEIGHT is where it starts, and not what is to be tested.
    places = ["DATASETS.DIR", tmp_path / "data", "OUTPUT_DIR", tmp_path / "out"]
    assert (
        str(checkpoint) in nicest("test_net", "--config-file", ROOT / "configs/finetune.yaml", *places).succeeded().err
    )

    # Its checkpoint takes the same names in another order, and knows the images that it has seen.
    write_riders(tmp_path / "other/test", 5, classes, predicates)
    data = read(tmp_path / "other/test" / FILE)
    for one in data["rel_categories"]:
        one["id"] = 4 - one["id"]
    for one in data["rel_annotations"]:
        one["predicate_id"] = 4 - one["predicate_id"]
    (tmp_path / "other/test" / FILE).write_text(json.dumps(data))
    scored(checkpoint, tmp_path / "other", tmp_path / "tested").succeeded()
    assert read(tmp_path / "tested/metrics.json")["R@100"] == 100
    inherited = Checkpoint.load(checkpoint).trained_on
    assert len(inherited) > len(Checkpoint.load(STARTER).trained_on)


@pytest.mark.parametrize(
    ("predicates", "solver_rate", "own_rate", "least", "most"),
    [(("has on", "under", "rides"), 3e-4, 1e-3, 0, 0.2), (("R1", "R2", "R3"), 1e-5, 1000, 0.8, 1)],
    ids=["the starter alone learns", "the own MLP alone learns"],
)
def test_validation_gives_the_larger_share_to_the_part_that_has_learnt(
    tmp_path, predicates, solver_rate, own_rate, least, most
):
    for split, count in (("train", 12), ("val", 20), ("test", 5)):
        write_riders(tmp_path / "data" / split, count, predicates=predicates)
    rates = ["SOLVER.BASE_LR", solver_rate, f"{HEAD}.OPEN_VOCABULARY.OWN_RATE", own_rate]
    fine_tune(tmp_path / "data", tmp_path / "out", *rates).succeeded()
    assert least <= weights(tmp_path / "out")["relation.head.inner.share"] <= most
    assert read(tmp_path / "out/results.json")["baseline"]["R@100"] == 100


def test_without_validation_it_says_that_the_share_stays(tmp_path):
    for split, count in (("train", 3), ("test", 2)):
        write_riders(tmp_path / "data" / split, count)
    run = fine_tune(tmp_path / "data", tmp_path / "out", "DATASETS.NUM_VAL_IMAGES", 0, "SOLVER.MAX_ITER", 1)
    assert "keeps a share of 0.50, since no validation image" in run.succeeded().err


def test_cames_gate_reads_no_layer_that_training_leaves_as_it_was(tmp_path):
    for split, count in (("train", 12), ("test", 5)):
        write_riders(tmp_path / "data" / split, count)
    for steps in (2, 4):
        fine_tune(tmp_path / "data", tmp_path / str(steps), "CAME.ENABLED", True, "SOLVER.MAX_ITER", steps).succeeded()
    earlier, later = weights(tmp_path / "2"), weights(tmp_path / "4")
    unchanged = [name for name in later if ".pair_judge." in name and later[name].equal(earlier[name])]
    assert unchanged == ["relation.head.pair_judge.scorer.names.weight"]  # which only renaming reads
    assert read(tmp_path / "4/results.json")["baseline"]["R@100"] == 100


def test_the_plain_loop_gives_train_nets_model_or_refuses(tmp_path):
    for split, count in (("train", 12), ("test", 5)):
        write_riders(tmp_path / "data" / split, count)
    main = runpy.run_path(str(ROOT / "tools/plain_train_net.py"))["main"]
    places = ["DATASETS.DIR", str(tmp_path / "data"), "OUTPUT_DIR", str(tmp_path / "plain")]
    with pytest.raises(UserError, match='OWN_RATE "0"'):
        main("configs/finetune.yaml", places)
    settings = [f"{HEAD}.OPEN_VOCABULARY.OWN_RATE", "0", "SOLVER.MAX_ITER", "3"]
    main("configs/finetune.yaml", places + settings)
    fine_tune(tmp_path / "data", tmp_path / "out", *settings).succeeded()
    assert same_weights(load_file(tmp_path / "plain/model.safetensors"), weights(tmp_path / "out"))


def test_a_fine_tuned_model_takes_further_names_and_is_fine_tuned_again(tmp_path):
    for split, count in (("train", 12), ("test", 5)):
        write_riders(tmp_path / "data" / split, count)
    fine_tune(tmp_path / "data", tmp_path / "out").succeeded()
    checkpoint = tmp_path / "out/baseline/model.safetensors"
    graph = graph_of(api.Predictor(checkpoint, predicates=["riding", "wearing"]))
    assert set(graph.triplets(2)) == {("person", "riding", "horse"), ("person", "wearing", "hat")}

    for split, count in (("train", 3), ("test", 4)):
        write_riders(tmp_path / "more" / split, count, ("hat", "horse", "person"), ("wearing", "near", "riding"))
    fine_tune(tmp_path / "more", tmp_path / "again", "MODEL.WEIGHT", checkpoint, "SOLVER.MAX_ITER", 1).succeeded()
    assert read(tmp_path / "again/results.json")["baseline"]["R@100"] == 100


def test_another_recipe_is_told_which_one_starts_from_the_starter(scenes, tmp_path):
    train(scenes, tmp_path, {"MODEL.WEIGHT": "starter"}).refused("configs/finetune.yaml")


def test_the_first_starters_model_still_trains_and_takes_new_classes(scenes, tmp_path):
    settings = {f"{HEAD}.PREDICTOR": "ClassNamePredictor", f"{HEAD}.PREDICT_USE_BIAS": False, f"{HEAD}.EMBED_DIM": 384}
    train(scenes, tmp_path, settings | {"TEXT_ENCODER": "any"}).succeeded()
    assert len(graph_of(api.Predictor(tmp_path / "baseline/model.safetensors")).relations) == 6
