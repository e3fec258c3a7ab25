"""Parts of every kind from files outside the package."""

import json
import re
import shutil
from collections import Counter

import pytest
import torch
from helpers import EVERYTHING, HEAD, ROOT, TASKS, load_dataset, made, nicest, read, same_weights, train, weights
from transformers import BertConfig, BertModel, BertTokenizer

from nice.record import load_labels
from sgg.data.annotations import Origin
from sgg.evaluation.graphs import SceneGraph

EXAMPLE = ROOT / "examples/message_passing.py"
PARTS = ROOT / "examples/other_parts.py"
PROTOTYPES = ROOT / "examples/prototypes.py"
MESSAGES = {f"{HEAD}.PREDICTOR": "MessagePassing"}


def test_the_example_backbone_learns_through_all_three_stages(scenes, tmp_path):
    settings = (
        MESSAGES | EVERYTHING | {f"{HEAD}.PREDICT_USE_BIAS": False, "SOLVER.MAX_EPOCHS": 0, "SOLVER.BASE_LR": 0.01}
    )
    for steps in (0, 60):
        train(
            scenes, tmp_path / str(steps), settings | {"SOLVER.MAX_ITER": steps}, flags=["--plugin", EXAMPLE]
        ).succeeded()
    before, after = (read(tmp_path / f"{steps}/results.json") for steps in (0, 60))
    assert all(after[stage]["R@20"] > before[stage]["R@20"] + 25 for stage in ("baseline", "nice", "nist"))

    command = ["--checkpoint", tmp_path / "60/nist/model.safetensors", "--output", tmp_path, scenes / "test/70.jpg"]
    command += ["--boxes", scenes / "test/_annotations.coco.json"]
    nicest("predict", *command).refused("--plugin")
    nicest("predict", "--plugin", EXAMPLE, *command).succeeded()


def test_it_takes_came_and_detected_boxes(scenes, detector, tmp_path):
    settings = MESSAGES | TASKS["sgdet"] | {"CAME.ENABLED": True, "MODEL.PRETRAINED_DETECTOR_CKPT": detector}
    settings |= {"MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM": 48, "SOLVER.MAX_ITER": 2}
    train(scenes, tmp_path, settings, "tests/drawn_detector.yaml", ["--plugin", EXAMPLE]).succeeded()
    assert {"relation.context.update.weight_ih", "relation.head.experts.2.classify.bias"} <= weights(tmp_path).keys()


@pytest.mark.parametrize("came", [False, True])
def test_a_head_and_an_objective(scenes, tmp_path, came):
    settings = EVERYTHING | {f"{HEAD}.HEAD": "Bilinear", "LOSS.NAME": "squared", "CAME.ENABLED": came}
    train(scenes, tmp_path, settings, flags=["--plugin", PARTS]).succeeded()
    assert f"relation.head.{'experts.1' if came else 'inner'}.ends.weight" in weights(tmp_path, "nist")
    assert "relation.head.frequency.bias" in weights(tmp_path, "nist")
    assert "loss_squared" in (tmp_path / "log.txt").read_text()
    again = train(scenes, tmp_path, settings | {"SQUARED.SCALE": 2}, flags=["--plugin", PARTS])
    assert "baseline" in made(again) and "neg-nsd" not in made(again)


def test_a_data_set(scenes, finished, tmp_path):
    """The same scenes in the example's own form train the same model."""
    data = load_dataset(scenes)
    for name, names in vars(data.vocabulary).items():
        (tmp_path / f"{name}.txt").write_text("\n".join(names[1:]))
    for split in ("train", "val", "test"):
        lines = []
        for image in data[split].chunks(1):
            graph = SceneGraph.annotated(image)
            record = {"file": image.files[0], "width": 256, "height": 256, "boxes": image.boxes.tolist()}
            record["labels"] = [thing["label"] for thing in graph.objects]
            record["relations"] = [(one["subject"], one["predicate"], one["object"]) for one in graph.relations]
            lines.append(json.dumps(record))
        (tmp_path / f"{split}.jsonl").write_text("\n".join(lines))
    reader = {"DATASETS.READER": "lines"}
    train(tmp_path, tmp_path / "out", reader, flags=["--plugin", PARTS]).succeeded()
    assert same_weights(weights(tmp_path / "out"), weights(finished))
    assert (
        "reader lines" in nicest("check_data", "--plugin", PARTS, tmp_path, "DATASETS.READER", "lines").succeeded().out
    )
    nicest(
        "make_ood_split", tmp_path, "--plugin", PARTS, "--output", tmp_path / "ood", "DATASETS.READER", "lines"
    ).succeeded()
    train(tmp_path / "ood", tmp_path / "out", reader, flags=["--plugin", PARTS]).succeeded()
    (tmp_path / "classes.txt").write_text("dog")
    train(tmp_path, tmp_path / "out", reader, flags=["--plugin", PARTS]).refused("is not among its classes")


@pytest.mark.parametrize("came", [False, True])
def test_a_heads_own_loss_trains_in_every_stage(scenes, tmp_path, came):
    def run(weight):
        settings = EVERYTHING | {f"{HEAD}.HEAD": "Prototypes", "CAME.ENABLED": came, "PROTOTYPES.APART": weight}
        settings |= {"LOSS.NAME": "focal", "NIST.TAIL_TEACHER": "baseline"}
        train(scenes, tmp_path, settings, flags=["--plugin", PROTOTYPES]).succeeded()
        name = f"relation.head.{'experts.1' if came else 'inner'}.from_name.weight"
        return {stage: weights(tmp_path, stage)[name] for stage in ("baseline", "nice", "nist")}

    without, strong = run(0), run(100)
    assert all(not torch.equal(without[stage], strong[stage]) for stage in strong)
    log = (tmp_path / "log.txt").read_text()
    assert re.search(r"nist: step 6 .*loss_distillation.*loss_apart [^0]", log)


def test_name_vectors_from_glove_stay_in_the_checkpoint(scenes, tmp_path):
    glove = tmp_path / "glove.6B.8d.txt"
    glove.write_text("".join(f"{word}{f' {value}' * 8}\n" for word, value in (("on", 1), ("sitting", 2), ("near", 4))))
    settings, flags = {f"{HEAD}.HEAD": "Prototypes", "GLOVE_DIR": tmp_path}, ["--plugin", PROTOTYPES]
    train(scenes, tmp_path, settings, flags=flags).succeeded()
    names, rows = load_dataset(scenes).vocabulary.predicates, weights(tmp_path)["relation.head.inner.names.weight"]
    assert [rows[names.index(name), 0] for name in ("on", "near", "sitting on")] == [1, 4, 1.5]

    glove.write_text(glove.read_text() + "unused" + " 0" * 8)
    assert made(train(scenes, tmp_path, settings, flags=flags)) == set()
    glove.write_text(glove.read_text().replace("4", "5"))
    assert "baseline" in made(train(scenes, tmp_path, settings, flags=flags))
    glove.unlink()
    checkpoint = ["MODEL.WEIGHT", tmp_path / "baseline/model.safetensors", "DATASETS.DIR", scenes]
    nicest("test_net", *flags, *checkpoint, "OUTPUT_DIR", tmp_path / "again").succeeded()
    assert read(tmp_path / "again/metrics.json")["Mean"] == read(tmp_path / "results.json")["baseline"]["Mean"]


def test_name_vectors_from_a_text_encoder(scenes, tmp_path):
    names = load_dataset(scenes).vocabulary.predicates
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted({word for name in names for word in name.split()})]
    BertTokenizer(vocab={word: number for number, word in enumerate(words)}).save_pretrained(tmp_path / "bert")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    bert = BertModel(BertConfig(vocab_size=len(words), **sizes)).eval()
    bert.save_pretrained(tmp_path / "bert")
    settings = {f"{HEAD}.HEAD": "Prototypes", "TEXT_ENCODER": tmp_path / "bert"}
    train(scenes, tmp_path, settings, flags=["--plugin", PROTOTYPES]).succeeded()
    expected = bert(torch.tensor([[2, words.index("near"), 3]])).last_hidden_state[0].mean(dim=0).detach()
    row = weights(tmp_path)["relation.head.inner.names.weight"][names.index("near")]
    assert row.tolist() == pytest.approx((expected / expected.square().mean().sqrt()).tolist(), abs=1e-4)


def test_a_builder_may_ask_for_the_names(scenes, tmp_path):
    text = "import nicest\n@nicest.register_head('a')\ndef build(cfg, context, outputs, vocabulary):\n"
    (tmp_path / "asks.py").write_text(text + "    raise OSError(vocabulary.predicates[5], vocabulary.classes[1])")
    train(scenes, tmp_path, {f"{HEAD}.HEAD": "a"}, flags=["--plugin", tmp_path / "asks.py"]).refused("riding", "person")


def test_a_frozen_half_serves_the_tasks_that_it_can(scenes, tmp_path):
    settings, flags = {"FEATURES.MODE": "colours", "SOLVER.MAX_ITER": 1}, ["--plugin", ROOT / "examples/colours.py"]
    assert "features-train-flipped" in made(train(scenes, tmp_path, settings | TASKS["sgcls"], flags=flags))
    assert weights(tmp_path)["relation.encoder.classify.weight"].shape == (13, 3)
    train(scenes, tmp_path, settings | TASKS["sgdet"], flags=flags).refused("DATASETS.DETECTIONS")
    command = ["--checkpoint", tmp_path / "baseline/model.safetensors", "--output", tmp_path, scenes / "test/70.jpg"]
    nicest("predict", *flags, "--draw", 0, "--boxes", scenes / "test/_annotations.coco.json", *command).succeeded()
    assert read(tmp_path / "70.jpg.json")["relations"]


def test_a_sampler_a_cleaner_and_a_metric(scenes, tmp_path):
    settings = {"DATALOADER.SAMPLER": "rare_twice", "CLEANING.METHOD": "drop_unique", "TEST.METRICS": "variety"}
    settings |= {"PIPELINE.STAGES": "nice", "SOLVER.MAX_EPOCHS": 0.1, "SOLVER.IMS_PER_BATCH": 1, "SOLVER.MAX_ITER": 99}
    flags = ["--plugin", ROOT / "examples/around_training.py"]
    run = train(scenes, tmp_path, settings, flags=flags).succeeded()
    split = load_dataset(scenes).train
    assert int(re.search(r"at most (\d+) steps", run.err)[1]) > len(split) / 10
    triplets = Counter(zip(*split.labels[split.relations.pairs].T, split.relations.predicates, strict=True))
    dropped = load_labels(tmp_path / "nice/labels.safetensors", split).relations.origins == Origin.DROPPED
    assert dropped.sum() == list(triplets.values()).count(1) > 0
    assert 0 < read(tmp_path / "results.json")["nice"]["variety"] < 100 and "variety" in run.out
    assert made(train(scenes, tmp_path, settings | {"TEST.METRICS": "[]"}, flags=flags)) == {"nice-test"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("def (", ["bad.py", "line 2"]),
        ("import absent_package", ["bad.py", "absent_package"]),
        ("nicest.register_head('a', {'SEED': 1})(lambda: 0)", ["SEED", "clashes"]),
        ("nicest.register_context('MotifPredictor')(lambda: 0)", ["built-in"]),
        ("for _ in 'ab': nicest.register_head('a')(lambda: 0)", ["twice"]),
    ],
)
def test_a_bad_plug_in_is_refused(scenes, tmp_path, text, words):
    (tmp_path / "bad.py").write_text(f"import nicest\n{text}")
    train(scenes, tmp_path, flags=["--plugin", tmp_path / "bad.py"]).refused(*words)


def test_a_stage(scenes, finished, tmp_path):
    output, flags = shutil.copytree(finished, tmp_path / "out"), ["--plugin", ROOT / "examples/self_training.py"]
    settings = {"PIPELINE.STAGES": "baseline,self_training,nice", "SELF_TRAINING.THRESHOLD": 0.01, "REPORT": True}
    assert made(train(scenes, output, settings, flags=flags)) == {"self_training", "self_training-test"}
    assert list(read(output / "results.json")) == ["baseline", "self_training", "nice"]
    assert not same_weights(weights(output, "self_training"), weights(output))

    # With no new label it is the baseline, and with another teacher it trains again.
    settings |= {"SELF_TRAINING.THRESHOLD": 1, "REPORT": False}
    train(scenes, output, settings, flags=flags).succeeded()
    assert same_weights(weights(output, "self_training"), weights(output))
    assert "self_training" in made(train(scenes, output, settings | {"NICE.NSC.K": 2}, flags=flags))
    teaching = {"PIPELINE.STAGES": "baseline,nice,self_training,nist", "NIST.TAIL_TEACHER": "self_training"}
    assert made(train(scenes, output, settings | teaching, flags=[*flags, "--force", "self_training"])) >= {
        "self_training",
        "nist",
    }
    train(scenes, output, settings | {"SELF_TRAINING.TEACHER": "self_training"}, flags=flags).refused("its own model")
