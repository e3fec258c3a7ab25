"""Contexts, heads, objectives and data sets from files outside the package."""

import json
import shutil
import sys

import pytest
from helpers import EVERYTHING, HEAD, ROOT, TASKS, made, nicest, read, same_weights, train, weights

from sgg.data.dataset import load_dataset
from sgg.evaluation.graphs import SceneGraph

EXAMPLE = ROOT / "examples/message_passing.py"
PARTS = ROOT / "examples/other_parts.py"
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


def test_its_settings_and_source_key_its_stages_and_no_others(scenes, tmp_path):
    plugin = shutil.copy(EXAMPLE, tmp_path / "mine.py")
    (tmp_path / "my_constants.py").write_text("SCALE = 1")
    plugin.write_text(plugin.read_text() + "import my_constants\n")

    def run(settings=MESSAGES):
        sys.modules.pop("my_constants", None)
        return made(train(scenes, tmp_path, settings | {"PIPELINE.STAGES": "nice"}, flags=["--plugin", plugin]))

    assert "nice-labels" in run() and run() == set()
    assert run(MESSAGES | {"MESSAGES.ROUNDS": 1}) == {"nice", "nice-test"}
    for file in (plugin, tmp_path / "my_constants.py"):
        file.write_text(file.read_text() + "# changed\n")
        assert run() == {"nice", "nice-test"}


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
