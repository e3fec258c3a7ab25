"""Hugging Face detectors against transformers' own post-processing, and choosing among their candidates."""

import json
import shutil
from functools import cache

import huggingface_hub
import numpy as np
import pytest
import tiny_detectors
import torch
import transformers
from hypothesis import given, strategies
from PIL import Image
from safetensors.torch import load_file, save_file
from torchvision.ops import box_iou

from sgg.errors import UserError
from sgg.pretrained import hub
from sgg.pretrained.class_names import match_names
from sgg.pretrained.detector import Candidates, Selection
from sgg.pretrained.loading import load_detector, vector_width
from sgg.pretrained.text_encoder import TextEncoder

CLASSES = ["person", "table", "dog", "bag"]
COMMIT = "a" * 40


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return cache(lambda kind: tiny_detectors.save(kind, tmp_path_factory.mktemp(kind)))


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def photo(width=90, height=60, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8))


def their_results(folder, picture, texts=None):
    """Scores, labels and boxes in pixels, as transformers' documentation gets them."""
    processor, sizes = transformers.AutoProcessor.from_pretrained(folder), [picture.size[::-1]]
    if texts:
        network = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(folder)
        outputs = network(**processor(images=picture, text=[texts], padding=True, return_tensors="pt"))
        return processor.post_process_grounded_object_detection(outputs, threshold=0, target_sizes=sizes)[0]
    outputs = transformers.AutoModelForObjectDetection.from_pretrained(folder)(
        **processor(picture, return_tensors="pt")
    )
    return processor.post_process_object_detection(outputs, threshold=0, target_sizes=sizes)[0]


@pytest.mark.parametrize("kind", ["owlvit", "owlv2", "omdet_turbo", "detr", "rt_detr", "yolos"])
def test_every_box_that_transformers_finds_is_a_candidate_with_its_score(saved, kind):
    is_open = kind in ("owlvit", "owlv2", "omdet_turbo")
    picture, classes = photo(), CLASSES if is_open else tiny_detectors.THEIR_CLASSES
    theirs = their_results(saved(kind), picture, [f"a {name}" for name in classes] if is_open else None)
    (ours,) = load_detector(saved(kind), classes, prompt="a {}").candidates([picture])

    extent = torch.tensor(picture.size * 2)
    distances = torch.cdist(*(boxes.clamp(0, 1).double() for boxes in (theirs["boxes"] / extent, ours.boxes)))
    errors = distances + (ours.scores[:, theirs["labels"]].T - theirs["scores"][:, None]).abs()
    assert len(theirs["scores"].unique()) > 3
    assert errors.amin(dim=1).max() < 1e-4
    assert ours.vectors.shape == (len(ours.boxes), vector_width(saved(kind)))


def test_grounding_dino_scores_a_name_by_its_tokens_and_takes_more_passes_for_more_names(saved):
    folder, picture = saved("grounding_dino"), photo()
    classes = ["person", "traffic light", "dog", "bag", "table", "sky"]  # the last two do not fit into 12 tokens
    (ours,) = load_detector(folder, classes).candidates([picture])

    processor = transformers.AutoProcessor.from_pretrained(folder)
    network = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(folder)
    first, second = (
        network(**processor(images=picture, text=text, return_tensors="pt")).logits[0].sigmoid()
        for text in ("person. traffic light. dog. bag.", "table. sky.")
    )
    first = torch.stack([first[:, 1], (first[:, 3] + first[:, 4]) / 2, first[:, 6], first[:, 8]], dim=1)
    torch.testing.assert_close(ours.scores, torch.block_diag(first, second[:, [1, 3]]))
    assert ours.vectors.shape == (20, vector_width(folder))


@pytest.mark.parametrize("kind", ["owlvit", "detr"])
def test_a_photo_gives_the_same_alone_and_among_others_of_any_shape(saved, kind):
    detector = load_detector(saved(kind), CLASSES, image_size=48)
    photos = [photo(), photo(40, 100, 1), photo(seed=2), photo(500, 2, 3), photo(1, 1)]
    for together, picture in zip(detector(photos), photos, strict=True):
        torch.testing.assert_close(vars(together), vars(detector([picture])[0]), atol=1e-3, rtol=1e-3)
    assert detector([]) == []


@pytest.mark.parametrize(
    ("kind", "asked", "shape", "fed"),
    [
        ("omdet_turbo", 100, (90, 60), (64, 64)),
        ("rt_detr", 100, (90, 60), (128, 128)),
        ("rt_detr", 96, (90, 60), (96, 96)),
        ("grounding_dino", 4, (540, 60), (96, 32)),
        ("yolos", 48, (900, 4), (720, 32)),
        ("detr", 100, (160, 40), (200, 50)),
    ],
)
def test_each_detector_gets_a_size_that_it_can_take(saved, kind, asked, shape, fed):
    detector = load_detector(saved(kind), CLASSES, image_size=asked)
    assert detector.inner.prepared(photo(*shape))["pixel_values"].shape[2:] == fed[::-1]
    assert detector.candidates([photo(*shape)])[0].scores.shape == (10, len(CLASSES))


def test_a_smaller_photo_in_owls_corner_is_still_covered_by_its_boxes(saved):
    detector = load_detector(saved("owlvit"), CLASSES, image_size=32)
    for parameter in detector.inner.network.box_head.parameters():
        parameter.zero_()  # each box is then its patch's size, around the patch's far corner
    (found,) = detector.candidates([photo(200, 50)])
    centres = [[(column + 1) / 8, (row + 1) / 2] for row in range(2) for column in range(8)]
    torch.testing.assert_close((found.boxes[:, :2] + found.boxes[:, 2:]) / 2, torch.tensor(centres), atol=1e-3, rtol=0)


def test_a_closed_detectors_names_are_matched_to_ours(saved):
    (theirs,) = load_detector(saved("detr"), tiny_detectors.THEIR_CLASSES).candidates([photo()])
    (ours,) = load_detector(saved("detr"), CLASSES).candidates([photo()])
    person, table, bags = theirs.scores[:, 1], theirs.scores[:, 2], theirs.scores[:, 4:].amax(dim=1)
    torch.testing.assert_close(
        ours.scores, torch.stack([person, table, 0 * person, bags], dim=1)
    )  # no hot dog is a dog


def test_a_class_map_overrides_matches_and_asks_an_open_detector_for_more_names(saved):
    assert match_names(["tv", "cat", "Traffic_Light"], ["monitor", "cat", "traffic light"], {}) == [0, 1, 2]
    assert match_names(["tv", "cat"], ["monitor", "cat", "box"], {"TV": "box", "cat": ""}) == [2, None]
    (apart,) = load_detector(saved("owlvit"), ["person", "man", "dog"]).candidates([photo()])
    (joined,) = load_detector(saved("owlvit"), ["person", "dog"], class_map={"man": "person"}).candidates([photo()])
    torch.testing.assert_close(joined.scores, torch.stack([apart.scores[:, :2].amax(dim=1), apart.scores[:, 2]], dim=1))


@pytest.mark.parametrize(
    ("classes", "options", "message"),
    [
        (["zebra"], {}, "none of its classes"),
        (CLASSES, {"class_map": {"zebra": "dog"}}, "no class 'zebra' to map"),
        (CLASSES, {"class_map": {"hot dog": "food"}}, "'food', which is none of the data's classes"),
        (CLASSES, {"prompt": "a photo"}, "has no {} for"),
        ([], {}, "at least one class"),
    ],
)
def test_names_that_cannot_work_are_refused(saved, classes, options, message):
    with pytest.raises(UserError) as refusal:
        load_detector(saved("detr"), classes, **options)
    assert message in str(refusal.value)


def test_a_folder_with_damaged_missing_or_other_weights_is_refused(saved, tmp_path):
    weights = shutil.copytree(saved("detr"), tmp_path / "copy") / "model.safetensors"
    save_file({name: tensor for name, tensor in load_file(weights).items() if "class_labels" not in name}, weights)
    with pytest.raises(UserError, match="its weights lack class_labels"):
        load_detector(str(weights.parent), CLASSES)
    weights.write_bytes(weights.read_bytes()[:1000])
    with pytest.raises(UserError, match=r"the detector .*copy: "):
        load_detector(str(weights.parent), CLASSES)
    transformers.BertConfig().save_pretrained(weights.parent)
    with pytest.raises(UserError, match="a bert model is no object detector"):
        load_detector(str(weights.parent), CLASSES)
    weights.unlink()
    with pytest.raises(UserError, match=r"holds no model\.safetensors"):
        load_detector(str(weights.parent), CLASSES)


def test_a_text_encoder_that_cannot_serve_is_refused(saved, tmp_path, monkeypatch):
    def refused(folder, words):
        with pytest.raises(UserError, match=f"(?s)the text encoder {folder}.*{words}"):
            TextEncoder(str(folder))(["dog"], 4)

    def remove(part):
        save_file({name: tensor for name, tensor in load_file(weights).items() if part not in name}, weights)

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "dog"]
    transformers.BertTokenizer(vocab={word: place for place, word in enumerate(words)}).save_pretrained(tmp_path)
    transformers.BertModel(transformers.BertConfig(vocab_size=6, **tiny_detectors.TEXT)).save_pretrained(tmp_path)
    weights, expected = tmp_path / "model.safetensors", TextEncoder(str(tmp_path))(["dog"], 4)
    remove("pooler")  # as in a masked language model
    assert np.array_equal(TextEncoder(str(tmp_path))(["dog"], 4), expected)
    remove("attention")
    refused(tmp_path, "its weights lack encoder")
    weights.write_bytes(weights.read_bytes()[:1000])
    refused(tmp_path, "header")
    refused(saved("owlvit"), "text alone")

    questions = []
    monkeypatch.setattr("builtins.input", lambda question: questions.append(question) or "n")
    own_code = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (tmp_path / "config.json").write_text(json.dumps(own_code))
    refused(tmp_path, "custom code")
    assert not questions


@pytest.fixture
def hub_cache(monkeypatch, tmp_path):
    """An empty cache, and a hub that cannot be reached. Gives the cache's folder, and the downloads that were tried."""
    tried = []

    def without_network(repository, **options):
        if not options["local_files_only"]:
            tried.append(repository)
            raise ConnectionError
        return huggingface_hub.snapshot_download(repository, cache_dir=tmp_path, **options)

    monkeypatch.setattr(hub, "snapshot_download", without_network)
    return tmp_path, tried


def test_a_model_on_disk_needs_no_network_and_a_missing_one_is_named_in_one_line(saved, hub_cache):
    folder, tried = hub_cache
    with pytest.raises(UserError, match=r"^[^\n]*`hf download some/owl` with a network$"):
        load_detector("some/owl", CLASSES)
    assert tried == ["some/owl"]

    shutil.copytree(saved("owlvit"), folder / "models--some--owl/snapshots" / COMMIT)
    (folder / "models--some--owl/refs").mkdir()
    (folder / "models--some--owl/refs/main").write_text(COMMIT)
    assert hub.pinned_name("some/owl") == f"some/owl@{COMMIT}"
    assert hub.model_fingerprint(f"some/owl@{COMMIT}") == hub.model_fingerprint(saved("owlvit"))
    assert len(load_detector("some/owl", CLASSES)([photo()])[0].boxes)
    assert tried == ["some/owl"]


@pytest.mark.parametrize(
    ("kind", "lost", "named"),
    [
        ("owlvit", ("*processor*", "token*"), "image processor"),
        ("owlvit", ("token*",), "tokenizer"),
        ("owlvit", ("config.json",), "config.json"),
        ("detr", ("*processor*",), "image processor"),
    ],
)
def test_what_a_cached_model_lacks_is_fetched_once(saved, hub_cache, monkeypatch, kind, lost, named):
    folder, tried = hub_cache
    snapshot, from_cache = folder / "models--some--model/snapshots" / COMMIT, hub.snapshot_download
    shutil.copytree(saved(kind), snapshot, ignore=shutil.ignore_patterns(*lost))
    with pytest.raises(UserError, match=f"`hf download some/model --revision {COMMIT}`"):
        load_detector(f"some/model@{COMMIT}", CLASSES)
    with pytest.raises(UserError, match=f"holds no {named}"):
        load_detector(str(snapshot), CLASSES)

    def with_network(repository, **options):
        if not options["local_files_only"]:
            tried.append(repository)
            shutil.copytree(saved(kind), snapshot, dirs_exist_ok=True)
        return from_cache(repository, **options | {"local_files_only": True})

    tried.clear()
    monkeypatch.setattr(hub, "snapshot_download", with_network)
    assert hub.model_fingerprint(f"some/model@{COMMIT}") == hub.model_fingerprint(saved(kind))
    ours, whole = (
        load_detector(name, CLASSES).candidates([photo()])[0] for name in (f"some/model@{COMMIT}", saved(kind))
    )
    assert torch.equal(ours.scores, whole.scores) and tried == ["some/model"]


def test_a_model_without_its_vocabulary_or_a_shard_is_refused(tmp_path):
    network = transformers.BertModel(transformers.BertConfig(vocab_size=6, **tiny_detectors.TEXT))
    network.save_pretrained(tmp_path, max_shard_size="10KB")
    with pytest.raises(UserError, match="holds no image processor or tokenizer"):
        TextEncoder(str(tmp_path))
    (shard := hub.weight_files(tmp_path)[-1]).unlink()
    with pytest.raises(UserError, match=f"holds no {shard.name}"):
        TextEncoder(str(tmp_path))


def test_near_identical_boxes_merge_and_priors_reorder():
    boxes = torch.tensor([[0, 0, 0.5, 0.5], [0, 0, 0.5, 0.51], [0.9, 0.9, 1.2, 1.2], [0.3, 0.3, 0.3, 0.6]])
    found = Candidates(boxes, torch.tensor([[0.8, 0.1], [0.7, 0.6], [0, 0.9], [1, 1]]), torch.arange(4.0)[:, None])

    def chosen(**options):
        kept = Selection(**options)(found, (200, 100))
        return [(int(row), int(label)) for row, label in zip(kept.vectors, kept.labels, strict=True)], kept

    rows, kept = chosen()
    assert rows == [(2, 1), (0, 0)]  # the last box has no area
    assert kept.boxes.tolist() == [[180, 90, 199, 99], [0, 0, 100, 50]]
    assert chosen(merge_iou=1)[0] == [(2, 1), (0, 0), (1, 1)]
    assert chosen(min_score=0.85)[0] == chosen(per_image=1)[0] == [(2, 1)]
    rows, kept = chosen(size_prior=0.5, class_weights=torch.tensor([1, 0.5]), score_power=2)
    assert rows == [(0, 0), (2, 1)]
    assert kept.scores.tolist() == pytest.approx([(0.8 * 0.5) ** 2, (0.9 * 0.1 * 0.5) ** 2])


@given(strategies.integers(0, 60), strategies.integers(1, 5), strategies.integers(0, 1000))
def test_detections_are_ordered_inside_the_photo_and_apart(count, classes, seed):
    generator = torch.Generator().manual_seed(seed)
    corners = (1.4 * torch.rand(count, 2, 2, generator=generator) - 0.2).sort(dim=1).values.flatten(1)
    found = Candidates(corners, torch.rand(count, classes, generator=generator), torch.zeros(count, 3))
    kept = Selection(per_image=20, nms_iou=0.3, merge_iou=0.6, size_prior=0.2)(found, (80, 50))
    assert len(kept.boxes) <= 20
    assert kept.scores.tolist() == sorted(kept.scores.tolist(), reverse=True)
    assert ((kept.boxes >= 0) & (kept.boxes <= torch.tensor([79, 49, 79, 49]))).all()
    limits = torch.where(kept.labels[:, None] == kept.labels, 0.3, 0.6)
    assert (box_iou(kept.boxes, kept.boxes).triu(1) <= limits + 1e-5).all()
