"""From a photo alone to its graph: the starter model in the package, and boxes from a pretrained detector."""

import copy
import io
import json
import pickle
import shutil
import socket
from itertools import permutations
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import tiny_detectors
import torch
from helpers import HEAD, ROOT, load_dataset, nicest, read, weights
from PIL import Image
from transformers import BertConfig, BertModel, BertTokenizer

import nicest as api
from nicest.predicting import graph_maker, starter
from sgg.engine.checkpoint import Checkpoint
from sgg.errors import UserError
from sgg.pretrained import hub, object_finder
from sgg.pretrained.detector import Candidates, PretrainedDetector
from sgg.pretrained.owl import Owl

PHOTO = Image.new("RGB", (400, 400), "grey")
RIDER = {"person": [150, 40, 240, 260], "horse": [70, 150, 340, 390], "hat": [170, 35, 220, 65]}
SEEN = [
    ("woman", RIDER["person"], 0.9),
    ("person", [152, 42, 241, 262], 0.8),  # the same one, under another of its names
    ("person", [170, 45, 220, 110], 0.7),  # and her head
    ("horse", RIDER["horse"], 0.85),
    ("hat", RIDER["hat"], 0.6),
    ("kite", [0, 0, 30, 30], 0.1),
]


class Sees(PretrainedDetector):
    """Proposes those of SEEN that it is asked for, in any photo that is not black."""

    def __init__(self, classes, dimmed=1):
        torch.nn.Module.__init__(self)
        self.classes, self.dimmed, self.batches = tuple(classes), dimmed, []

    def candidates(self, photos):
        self.batches.append(len(photos))
        boxes = torch.tensor([box for _, box, _ in SEEN]) / 400
        scores = torch.tensor([[score * (name == asked) for asked in self.classes] for name, _, score in SEEN])
        return [Candidates(boxes, self.dimmed * scores * bool(photo.getbbox()), boxes) for photo in photos]


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """No network, and nothing downloaded earlier."""
    monkeypatch.setattr(socket, "getaddrinfo", Mock(side_effect=AssertionError("the network was asked")))
    monkeypatch.setattr(hub, "snapshot_download", Mock(side_effect=ConnectionError))


@pytest.fixture
def detectors(monkeypatch):
    """The detectors that get loaded."""
    loaded = []

    def load(name, classes, **options):
        loaded.append(Sees(classes))
        return loaded[-1]

    monkeypatch.setattr(object_finder, "load_detector", load)
    return loaded


@pytest.fixture
def photo(tmp_path):
    PHOTO.save(tmp_path / "a.png")
    return tmp_path / "a.png"


def test_a_photo_is_enough(detectors, photo, tmp_path):
    nicest("predict", "--output", tmp_path / "out", photo).succeeded()
    graph = api.Predictor()(photo)
    assert read(tmp_path / "out/a.png.json") == vars(graph) and (tmp_path / "out/a.png.graph.png").exists()
    assert {one["label"]: pytest.approx(one["box"]) for one in graph.objects} == RIDER and len(graph.objects) == 3
    assert {("person", "riding", "horse"), ("person", "wearing", "hat")} <= set(graph.triplets(3))
    assert graph.relations[0]["score"] > 0.2 > 0.05 > graph.relations[-1]["score"]


def test_the_starter_is_small_and_knows_the_everyday_classes():
    names = [name for names in starter.everyday_classes() for name in names]
    assert starter.CHECKPOINT.stat().st_size < 3e6 and len(names) == len(set(names))
    assert {names[0] for names in starter.everyday_classes()} <= set(api.Predictor().vocabulary.classes)


def test_without_a_network_one_line_says_what_to_fetch(photo, tmp_path):
    run = nicest("predict", "--output", tmp_path, photo)
    run.refused("hf download google/owlvit-base-patch32 --revision cbc355f", "--boxes")
    assert sum("error" in line.lower() for line in run.err.splitlines()) == 1
    nicest("predict", "--classes", "yak", "--output", tmp_path, photo).refused("hf download sentence-transformers/")


def test_users_name_their_own_classes(detectors, photo, tmp_path, monkeypatch):
    vectors = Checkpoint.load(starter.CHECKPOINT).weights["relation.context.names.weight"].numpy()
    classes = api.Predictor().vocabulary.classes
    encoder = Mock(return_value=vectors[[classes.index("horse")]])
    monkeypatch.setattr(graph_maker, "TextEncoder", lambda name: encoder)
    nicest("predict", "--classes", "woman, pony,", "--draw", 0, "--output", tmp_path, photo).succeeded()
    assert detectors[0].classes[:2] == ("woman", "pony") and encoder.call_args.args[0] == ["pony"]
    assert [one["label"] for one in read(tmp_path / "a.png.json")["objects"]] == ["woman"]

    boxes = list(RIDER.values())
    as_pony, as_horse = (api.Predictor()(photo, boxes, ["person", name, "hat"]) for name in ("pony", "horse"))
    assert as_pony.relations == as_horse.relations and ("person", "riding", "pony") in as_pony.triplets(3)
    for bad in ("dog", [], ["dog", " "], [3]):
        with pytest.raises(UserError, match="list of names"):
            api.Predictor(classes=bad)


def test_without_its_text_encoder_a_new_class_costs_only_its_own_relations(photo):
    graph = api.Predictor()(photo, [[0, 0, 50, 50], *RIDER.values()], ["yak", *RIDER])
    assert graph.objects[0]["label"] == "yak" and len(graph.relations) == 6
    assert ("person", "riding", "horse") in graph.triplets(3)


def test_category_ids_without_names_are_not_read_as_the_starters(photo, tmp_path):
    (tmp_path / "found.json").write_text(json.dumps([{"image_id": "a", "category_id": 1, "bbox": [5, 5, 90, 90]}]))
    nicest("predict", "--boxes", tmp_path / "found.json", "--output", tmp_path, photo).refused("no categories")


def test_any_checkpoint_takes_boxes_from_the_detector(finished, detectors, photo):
    predictor = api.Predictor(finished / "baseline/model.safetensors")
    graph = predictor(photo)
    assert set(detectors[0].classes) >= set(predictor.vocabulary.classes[1:])
    assert sorted(one["label"] for one in graph.objects) == sorted(RIDER) and len(graph.relations) == 6


def test_owls_scores_are_alike_however_high_it_scores_a_photo(monkeypatch):
    class SeesAsOwl(Sees, Owl):
        pass

    def horse(dimmed):
        monkeypatch.setattr(object_finder, "load_detector", lambda name, classes, **_: SeesAsOwl(classes, dimmed))
        return max((one["score"] for one in api.Predictor()(PHOTO).objects if one["label"] == "horse"), default=0)

    assert horse(0.6) == pytest.approx(horse(0.15), abs=0.2) and horse(0.15) > 0.3 and horse(0.013) == 0


@pytest.mark.parametrize("kind", ["owlvit", "detr"])
def test_a_detector_in_a_folder_has_its_scores_calibrated_if_it_is_owl(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(object_finder, "OWL_WEIGHTS", (1, 0, 0, 0))
    monkeypatch.setattr(object_finder, "_LEAST_CHANCE", 0)
    graph = api.Predictor(classes=["person", "table"], detector=tiny_detectors.save(kind, tmp_path))(PHOTO)
    assert graph.objects and {one["label"] for one in graph.objects} <= {"person", "table"}
    assert (graph.objects[0]["score"] == pytest.approx((1 + np.exp(-1)) ** -2)) == (kind == "owlvit")


@pytest.mark.parametrize("kind", ["omdet_turbo", "rt_detr"])
def test_a_detector_of_squares_serves_the_command(kind, photo, tmp_path):
    flags = ["--detector", tiny_detectors.save(kind, tmp_path / kind), "--classes", "person,table", "--draw", 0]
    nicest("predict", *flags, "--output", tmp_path, photo).succeeded()
    labels = {thing["label"] for thing in read(tmp_path / "a.png.json")["objects"]}
    assert labels and labels <= {"person", "table"}


def test_paths_images_arrays_and_lists_give_the_same_graphs(detectors, photo):
    predictor, pixels = api.Predictor(), np.asarray(PHOTO)
    forms = [
        photo,
        str(photo),
        PHOTO,
        PHOTO.convert("RGBA"),
        pixels,
        pixels / 255,
        pixels[..., 0],
        torch.tensor(pixels),
    ]
    *graphs, of_black = predictor([*forms, np.zeros_like(pixels)])
    assert detectors[0].batches == [4, 4, 1] and vars(of_black) == {"objects": [], "relations": []}
    alone = predictor(photo)
    for graph in graphs:
        assert graph.objects == alone.objects
        assert graph.relations == [one | {"score": pytest.approx(one["score"], abs=1e-5)} for one in alone.relations]
    given, found = predictor([photo, photo], [[RIDER["hat"]], None], [["cup"], None])
    assert [one["label"] for one in given.objects] == ["cup"] and found.objects == alone.objects and predictor([]) == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([np.zeros((3, 40, 40), np.uint8)], "shape"),
        ([np.full((40, 40, 3), 255.0)], "floats from 0 to 1"),
        ([np.full((40, 40, 3), np.nan)], "floats from 0 to 1"),
        ([b"photo"], "not bytes"),
        ([Image.open(io.BytesIO((ROOT / "tests/formats/1/data/test/5.jpg").read_bytes()[:1500]))], "truncated"),
        ([[PHOTO, PHOTO], [[RIDER["hat"]]]], "an entry for each"),
        ([PHOTO, None, ["dog"]], "classes="),
        ([PHOTO, [RIDER["hat"]]], "a class for each box"),
        ([PHOTO, [RIDER["hat"]], [3]], "a class for each box"),
    ],
)
def test_what_cannot_be_used_is_refused_by_its_cause(arguments, cause):
    with pytest.raises(UserError, match=cause):
        api.Predictor()(*arguments)


def test_the_manuals_example(detectors, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(vars(api), "graph_picture", raising=False)  # as after a bare `import nicest`
    for name in ("photo.jpg", "a.jpg", "b.jpg"):
        PHOTO.save(name)
    exec((ROOT / "docs/predicting.md").read_text(encoding="utf-8").split("```python")[1].split("```")[0], {})
    assert "('person', 'riding', 'horse')" in capsys.readouterr().out
    assert Path("graph.pdf").read_bytes().startswith(b"%PDF")


def test_a_graph_shows_itself(detectors, photo, monkeypatch):
    monkeypatch.chdir(photo.parent)
    graph = api.Predictor()("a.png")
    monkeypatch.chdir("..")
    for one in (graph, pickle.loads(pickle.dumps(graph)), copy.deepcopy(graph)):
        assert one == graph and Image.open(io.BytesIO(one._repr_png_())).width > 800


def test_each_photo_and_the_checkpoint_are_read_once(detectors, photo, tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "open", opened := Mock(wraps=Image.open))
    monkeypatch.setattr(Checkpoint, "load", loaded := Mock(wraps=Checkpoint.load))
    nicest("predict", "--output", tmp_path / "out", photo).succeeded()
    assert opened.call_count == loaded.call_count == 1


def test_a_folders_other_photos_are_used_or_named(detectors, tmp_path):
    PHOTO.save(tmp_path / "a.jp2")
    for name in ("z.HEIC", ".DS_Store", *(f"{number}.xmp" for number in range(9))):
        (tmp_path / name).write_bytes(b"\0\0\0\x18ftypheic")
    run = nicest("predict", "--draw", 0, "--output", tmp_path, tmp_path).succeeded()
    assert read(tmp_path / "a.jp2.json")["relations"] and "z.HEIC" in run.err and "10 files" in run.err


def results_in(folder):
    return sorted(file.relative_to(folder).as_posix().removesuffix(".json") for file in folder.rglob("*.json"))


def test_a_folder_gives_all_its_images_under_their_relative_paths(detectors, tmp_path):
    folder = tmp_path / "photos"
    for name in ("a.png", "one/a.png", "two/deep/a.png", ".hidden/a.png", "out/own.png", "../elsewhere/b.png"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (400, 400), "black" if "one" in name else "grey").save(folder / name)
    for link, target in {
        "linked": "../elsewhere",
        "one/loop": "..",
        "two/up": "../..",
        "../elsewhere/back": folder,
    }.items():
        (folder / link).symlink_to(target)
    expected = ["a.png", "linked/b.png", "one/a.png", "out/own.png", "two/deep/a.png"]
    for draw in (1, 0):  # the second run meets the first one's pictures
        run = nicest("predict", "--draw", draw, "--output", folder / "out", folder).succeeded()
        assert results_in(folder / "out") == expected and "left out" not in run.err
    assert [name for name in expected if not read(folder / f"out/{name}.json")["objects"]] == ["one/a.png"]
    assert (folder / "out/two/deep/a.png.graph.png").exists()


@pytest.mark.parametrize("name", ["a.gif", "a.tif", "a.png", "a.webp"])
def test_frames_that_are_skipped_are_named(detectors, tmp_path, name):
    PHOTO.save(
        tmp_path / name, save_all=True, append_images=[Image.new("RGB", PHOTO.size, c) for c in ("black", "red")]
    )
    PHOTO.save(tmp_path / "still.gif")
    PHOTO.save(tmp_path / "with_preview.jpg", "MPO", save_all=True, append_images=[PHOTO])
    run = nicest("predict", "--draw", 0, "--output", tmp_path, tmp_path).succeeded()
    assert f"{name} has 3 frames" in run.err and run.err.count("are skipped") == 1
    assert read(tmp_path / f"{name}.json") == read(tmp_path / "still.gif.json")


def test_each_photo_that_fails_is_named_and_costs_no_other(detectors, tmp_path, monkeypatch):
    def short_of_memory(self, photos):
        if any(photo.width > 400 for photo in photos):
            raise RuntimeError("out of memory")
        return candidates(self, photos)

    candidates, no_picture, no_result = Sees.candidates, f"{'c' * 245}.png", f"{'d' * 251}.png"
    monkeypatch.setattr(Sees, "candidates", short_of_memory)
    for name in ("a.png", no_picture, no_result, "z.png"):
        PHOTO.save(tmp_path / name)
    PHOTO.resize((500, 500)).save(tmp_path / "b_large.png")
    (tmp_path / "e_broken_link.png").symlink_to("nowhere")
    run = nicest("predict", "--draw", 1, "--output", tmp_path / "out", tmp_path)
    run.refused("b_large.png: out of memory", "4 of 6")
    assert all(name in run.err for name in (no_picture, no_result, "e_broken_link.png"))
    assert results_in(tmp_path / "out") == ["a.png", no_picture, "z.png"]
    assert sorted(file.name for file in tmp_path.glob("out/*.png")) == ["a.png.graph.png", "z.png.graph.png"]


def test_one_command_trains_a_starter_without_the_images_to_leave_out(scenes, tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *load_dataset(scenes).vocabulary.classes[1:]]
    BertTokenizer(vocab={word: number for number, word in enumerate(words)}).save_pretrained(tmp_path / "bert")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    BertModel(BertConfig(vocab_size=len(words), **sizes)).save_pretrained(tmp_path / "bert")
    other = shutil.copytree(scenes, tmp_path / "other", ignore=shutil.ignore_patterns("train"))
    (other / "val").rename(other / "train")
    settings = ["TEXT_ENCODER", tmp_path / "bert", f"{HEAD}.EMBED_DIM", 8, "SOLVER.MAX_ITER", 3, "REPORT", False]
    nicest("train_starter", scenes, "--leave-out", other, "--output", tmp_path / "out", *settings).succeeded()

    used = load_dataset(tmp_path / "out/data")
    files = [Path(file).name for name in ("train", "val", "test") for file in used[name].files]
    assert sorted(files) == sorted(file.name for file in scenes.glob("train/*.jpg"))
    predictor = api.Predictor(tmp_path / "out/model.safetensors")
    assert "refrigerator" in predictor.vocabulary.classes
    relations = predictor(PHOTO, list(RIDER.values()), ["yak", "refrigerator", "hat"]).relations
    pairs = {(one["subject"], one["object"]) for one in relations}
    assert len(pairs) == len(relations)
    pairs |= {(one["object"], one["subject"]) for one in relations if one["predicate"] == "near"}  # it is listed once
    assert pairs == set(permutations(range(3), 2))
    names = weights(tmp_path / "out")["relation.context.names.weight"][1:]
    assert names.square().mean(dim=1).tolist() == pytest.approx([1] * len(names))  # as the encoder gave them
