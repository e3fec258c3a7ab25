"""Whole models as plug-ins: the one-stage example, and a probe that notes what it is given."""

import shutil
import time

import numpy as np
import pytest
import torch
from children import start, start_ranks
from helpers import HEAD, ROOT, TASKS, TINY, as_arguments, made, make_split, nicest, read, same_weights, train, weights
from helpers import write_split as write_annotations
from PIL import Image, ImageDraw

import nicest as api
from nice.record import save_labels
from nicest import Origin, Predictor, Relations, UserError
from nicest.build.data import read_data
from nicest.build.plugins import plugins_loaded
from nicest.config import load_config

EXAMPLE, CONFIG, PROBE = ROOT / "examples/one_stage.py", ROOT / "examples/one_stage.yaml", ROOT / "tests/whole_probe.py"
SMALL = {"INPUT.MIN_SIZE_TRAIN": 64, "INPUT.MIN_SIZE_TEST": 64}
BRIEF = SMALL | {"ONE_STAGE.WIDTH": 8, "SOLVER.MAX_ITER": 3}
BOTH = {"PIPELINE.STAGES": "baseline,nice"}


def one_stage(data, output, settings=None, plugins=()):
    flags = [word for plugin in (EXAMPLE, *plugins) for word in ("--plugin", plugin)]
    return train(data, output, BRIEF | (settings or {}), CONFIG, flags)


def command(data, output, settings):
    settings = TINY | BRIEF | {"DATASETS.DIR": data, "OUTPUT_DIR": output} | settings
    return ["train_net", "--plugin", EXAMPLE, "--config-file", CONFIG, *as_arguments(settings)]


def probe(data, output, settings=None):
    settings = SMALL | {"MODEL.META_ARCHITECTURE": "Probe", "SOLVER.MAX_ITER": 2} | (settings or {})
    return train(data, output, settings, CONFIG, ["--plugin", PROBE])


def noted(folder, kind):
    return [torch.load(file) for file in folder.glob(f"{kind}-*.pt")]


@pytest.fixture(scope="module")
def learnt(drawn, tmp_path_factory):
    """The example's run, once it has learnt something."""
    output = tmp_path_factory.mktemp("learnt")
    settings = {"ONE_STAGE.WIDTH": 24, "SOLVER.MAX_ITER": 250, "SOLVER.MAX_EPOCHS": 0, "SOLVER.WARMUP_ITERS": 20}
    settings |= {"SOLVER.VAL_PERIOD": 125, "SOLVER.KEEP_BEST": "R@100", "TEST.SAVE_PREDICTIONS": True, "REPORT": True}
    one_stage(drawn, output, settings | {"SOLVER.BASE_LR": 0.008}).succeeded()
    return output


@pytest.fixture(scope="module")
def rectangles(tmp_path_factory):
    """Wide and upright black images. Each one's first object is white, and is left of its second."""
    folder = tmp_path_factory.mktemp("rectangles")
    for name, count in (("train", 6), ("val", 2), ("test", 2)):
        images = [
            ([[10 + 4 * n, 40, 69, 119], [100, 20, 139, 59]], [2, 3], [(0, 1, 1), (1, 0, 2)]) for n in range(count)
        ]
        split = make_split(images, predicates=("left of", "right of", "near"))
        split.sizes[:] = np.resize([(256, 128), (160, 320)], (count, 2))
        write_annotations(folder, name, split)
        for image, size in enumerate(split.sizes):
            picture = Image.new("RGB", tuple(map(int, size)), (10 * len(name), 10 * image, 0))
            ImageDraw.Draw(picture).rectangle(images[image][0][0], fill="white")
            picture.save(folder / name / f"{name}{image}.jpg")
    return folder


def test_the_example_learns_to_find_objects_and_relations(learnt):
    metrics = read(learnt / "baseline/metrics.json")
    assert metrics["protocol"]["task"] == "sgdet" and metrics["R@50"] > 30
    assert "the predicates from the pixels" in (learnt / "report.html").read_text(encoding="utf-8")


def test_its_checkpoint_and_its_predictions_give_the_same_metrics(learnt, drawn, tmp_path):
    expected, files = read(learnt / "baseline/metrics.json"), learnt / "baseline"
    settings = ["MODEL.WEIGHT", files / "model.safetensors", "DATASETS.DIR", drawn, "OUTPUT_DIR", tmp_path]
    nicest("test_net", *settings).refused("MODEL.META_ARCHITECTURE", "--plugin")
    nicest("test_net", "--plugin", EXAMPLE, *settings).succeeded()
    arguments = ["--dataset", drawn, "--predictions", files / "predictions.npz", "--output", tmp_path / "file.json"]
    nicest("evaluate", "--task", "sgdet", *arguments).succeeded()
    for metrics in (read(tmp_path / "metrics.json"), read(tmp_path / "file.json")):
        assert [metrics[name] for name in ("R@20", "mR@50")] == [expected[name] for name in ("R@20", "mR@50")]


def test_it_predicts_on_loose_photos_of_any_size(learnt, drawn, tmp_path):
    photo, checkpoint = min((drawn / "test").glob("*.jpg")), learnt / "baseline/model.safetensors"
    nicest("predict", "--plugin", EXAMPLE, "--checkpoint", checkpoint, "--output", tmp_path, photo).succeeded()
    (written,) = map(read, tmp_path.glob("*.json"))
    with plugins_loaded([EXAMPLE]):
        predictor = Predictor(checkpoint)
        small, large = predictor([photo, Image.open(photo).resize((768, 768))])
        with pytest.raises(UserError, match="finds its own boxes"):
            predictor(photo, [[0, 0, 9, 9], [5, 5, 30, 30]])
    assert not predictor.needs_boxes and written["relations"] == small.relations and small.relations
    assert large.objects[0]["box"] == pytest.approx(3 * np.array(small.objects[0]["box"]), abs=12)


def test_it_is_fine_tuned_from_its_checkpoint_on_other_names(learnt, rectangles, tmp_path):
    settings = {"MODEL.WEIGHT": learnt / "baseline/model.safetensors", "ONE_STAGE.WIDTH": 24, "SOLVER.BASE_LR": 0}
    one_stage(rectangles, tmp_path, settings).succeeded()
    old, new = weights(learnt), weights(tmp_path)
    anew = {name.split(".")[1] for name in old if not torch.equal(old[name], new[name])}
    assert anew == {"to_heat", "embed", "relate"}
    train(
        rectangles, tmp_path / "halves", {"MODEL.WEIGHT": settings["MODEL.WEIGHT"]}, flags=["--plugin", EXAMPLE]
    ).refused("trained with MODEL.META_ARCHITECTURE OneStage, not GeneralizedRCNN")


def test_nice_cleans_for_it_and_only_what_changes_is_made_again(scenes, tmp_path):
    settings = BOTH | {"FEATURES.MODE": "online", "PIPELINE.WARM_START": 0.5, "TEST.METRICS": "variety"}

    def run(changes):
        return one_stage(scenes, tmp_path, settings | changes, [ROOT / "examples/around_training.py"])

    assert {"baseline", "neg-nsd", "pos-nsd", "nice-labels", "nice", "nice-test"} <= made(run({}))
    assert not same_weights(weights(tmp_path), weights(tmp_path, "nice"))
    assert any("variety" in name.lower() for name in read(tmp_path / "nice/metrics.json"))
    for change in ({"ONE_STAGE.DETECTIONS": 5}, {"INPUT.MIN_SIZE_TEST": 72}):
        assert made(run(change)) == {"baseline-test", "nice-test"}
    assert made(run({"INPUT.MIN_SIZE_TRAIN": 72})) == {"baseline", "baseline-test", "nice", "nice-test"}
    nicest("compare_runs", tmp_path, "--output", tmp_path / "compared").succeeded()


def test_a_table_has_a_row_of_it(scenes, tmp_path):
    (tmp_path / "t.yaml").write_text(
        f"title: T\ntasks: [predcls, sgdet]\ncolumns: [R@50]\nrows:\n- {{name: Mine, config: {CONFIG}}}\n"
        "- {name: Motifs, model: motifs}"
    )
    arguments = ["--plugin", EXAMPLE, "--table", tmp_path / "t.yaml", "--data", scenes, "--output", tmp_path]
    nicest("run_table", *arguments, *as_arguments(TINY | BRIEF)).succeeded()
    runs = {folder.name.rpartition("-seed")[0] for folder in (tmp_path / "runs").iterdir()}
    assert runs == {"Mine-predcls", "Mine-sgdet", "Motifs-predcls"}
    nicest("run_table", *arguments, "MODEL.META_ARCHITECTURE", "OneStage").refused("'Motifs' is the model motifs")


def test_a_killed_run_resumes_exactly(scenes, tmp_path):
    settings = {"SOLVER.MAX_ITER": 60, "SOLVER.MAX_EPOCHS": 0, "SOLVER.CHECKPOINT_PERIOD": 5}
    start(command(scenes, tmp_path / "unbroken", settings), tmp_path).result().succeeded()
    child = start(command(scenes, tmp_path / "killed", settings), tmp_path).wait_for("training for")
    while child.process.is_alive() and not list((tmp_path / "killed").rglob("training_state.pt")):
        time.sleep(0.005)
    child.process.kill()
    assert child.result().code < 0
    resumed = start(command(scenes, tmp_path / "killed", settings), tmp_path).result().succeeded()
    assert "from step" in resumed.err and "from step 0" not in resumed.err
    assert same_weights(weights(tmp_path / "killed"), weights(tmp_path / "unbroken"))


def test_two_ranks_and_accumulation_take_the_step_of_one_process(scenes, tmp_path):
    # Plain SGD, so that a weight's change is its gradient. Five images do not divide evenly.
    settings = {"SOLVER.OPTIMIZER": "SGD", "SOLVER.IMS_PER_BATCH": 5, "SOLVER.BASE_LR": 0.01, "ONE_STAGE.JITTER": 0}
    one_stage(scenes, tmp_path / "start", settings | {"SOLVER.MAX_ITER": 0}).succeeded()
    one_stage(scenes, tmp_path / "one", settings).succeeded()
    one_stage(scenes, tmp_path / "cut", settings | {"SOLVER.IMS_PER_PASS": 2}).succeeded()
    for child in start_ranks(2, command(scenes, tmp_path / "two", settings), tmp_path):
        child.result().succeeded()
    first, *others, before = (weights(tmp_path / name) for name in ("one", "cut", "two", "start"))
    assert max((first[name] - before[name]).abs().max() for name in first) > 1e-2
    for other in others:
        torch.testing.assert_close(other, first, atol=1e-4, rtol=0)


@pytest.mark.parametrize("task", TASKS)
def test_the_example_serves_each_task_in_bfloat16(scenes, tmp_path, task):
    for precision in ("float32", "bfloat16"):
        one_stage(scenes, tmp_path / precision, TASKS[task] | {"DTYPE": precision}).succeeded()
    assert read(tmp_path / "bfloat16/baseline/metrics.json")["protocol"]["task"] == task
    assert not same_weights(weights(tmp_path / "float32"), weights(tmp_path / "bfloat16"))


def test_targets_are_resized_and_mirrored_with_the_pixels_and_hold_cleaned_labels(rectangles, tmp_path):
    given = read_data(load_config(None), rectangles).train
    relations = given.relations[np.arange(2 * len(given))]
    relations.second_predicates[:], relations.second_shares[:] = 3, 0.25
    dropped = Relations.hard(relations.pairs[1::2], np.full(len(given), 3), Origin.DROPPED, first_id=len(relations))
    save_labels(tmp_path / "labels.safetensors", given.with_relations(relations + dropped), given)
    settings = {"PIPELINE.STAGES": "nice", "NICE.LABELS": tmp_path / "labels.safetensors", "PROBE.NOTES": tmp_path}
    probe(rectangles, tmp_path / "out", settings).succeeded()

    seen = set()
    for images, targets in noted(tmp_path, "losses"):
        for pixels, size, target in zip(images["pixels"], images["sizes"].int().tolist(), targets, strict=True):
            rows, columns = (pixels.amin(dim=0) > 0.5).nonzero().T
            white = [columns.min(), rows.min(), columns.max(), rows.max()]
            assert target["boxes"][0].tolist() == pytest.approx(list(map(int, white)), abs=1.1)
            assert not pixels[:, size[1] :].any() and not pixels[:, :, size[0] :].any() and pixels.max() <= 1
            predicate = 1 if target["boxes"][0, 0] < target["boxes"][1, 0] else 2
            assert target["labels"].tolist() == [2, 3] and target["predicates"].tolist() == [predicate, 3 - predicate]
            assert target["pairs"].tolist() == [[0, 1], [1, 0]] and target["ignored_pairs"].tolist() == [[1, 0]]
            assert target["shares"][0, [predicate, 3]].tolist() == [0.75, 0.25] and target["shares"].sum() == 2
            seen.add((predicate, *size))
    assert seen == {(predicate, *size) for predicate in (1, 2) for size in ((128, 64), (64, 128))}
    assert weights(tmp_path / "out", "nice")["relation.started_on"] == 3 * len(given)


@pytest.mark.parametrize("task", TASKS)
def test_it_is_given_only_what_its_task_gives(rectangles, tmp_path, task):
    settings = TASKS[task] | {"PROBE.NOTES": tmp_path, "TEST.SAVE_PREDICTIONS": True}
    probe(rectangles, tmp_path / "out", settings).succeeded()
    given = {
        (len(images["pixels"]), images["boxes"] is None, images["labels"] is None)
        for images, _ in noted(tmp_path, "predict")
    }
    assert given == {(1, task == "sgdet", task != "predcls")}
    saved = np.load(tmp_path / "out/baseline/predictions.npz")
    for image in (0, 1):  # in the original pixels
        assert saved[f"{image}/boxes"][0] == pytest.approx([10 + 4 * image, 40, 69, 119], abs=3 * (task == "sgdet"))


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("shares", "not as shares"),
        ("too far", "past its image"),
        ("reversed", "ends before it starts"),
        ("from zero", "from 1 to 3"),
        ("short", "labels has the shape [1]"),
        ("logits", "not logits"),
        ("no background", "[2, 3], but 2 boxes and 2 pairs need [2, 4]"),
        ("twice", "a pair twice"),
        ("stray", "rows of their own image's boxes"),
        ("nan", "scores are not finite"),
        ("missing", "a tensor under 'scores'"),
        ("list", "predictions_of"),
    ],
)
def test_wrong_predictions_are_refused_before_training(rectangles, tmp_path, fault, words):
    probe(rectangles, tmp_path, {"PROBE.FAULT": fault}).refused(words)


@pytest.mark.parametrize(("fault", "words"), [("vector", "one number"), ("bare", "by name"), ("detached", "gradient")])
def test_wrong_losses_get_one_line(rectangles, tmp_path, fault, words):
    run = probe(rectangles, tmp_path, {"PROBE.FAULT": fault})
    assert run.code == 1 and run.err.splitlines()[-1].startswith("error: Probe.losses") and words in run.err


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"PIPELINE.STAGES": "baseline,nice,nist"}, "cannot have the nist stage"),
        ({"CAME.ENABLED": True}, "cannot have CAME.ENABLED True"),
        ({"LOSS.NAME": "focal"}, "cannot have LOSS.NAME focal"),
        (BOTH | {"NICE.LOSS": "reweighted"}, "cannot have NICE.LOSS reweighted"),
        ({"DATALOADER.SAMPLER": "bi_level"}, "cannot have DATALOADER.SAMPLER bi_level"),
        ({f"{HEAD}.PREDICTOR": "VCTreePredictor"}, "PREDICTOR VCTreePredictor"),
        ({"MODEL.RELATION_ON": False}, "cannot have MODEL.RELATION_ON False"),
        (TASKS["sgcls"] | {"MODEL.META_ARCHITECTURE": "DetectingProbe"}, "does not serve sgcls"),
        (TASKS["predcls"] | {"PROBE.FAULT": "from zero"}, "must give back images.labels"),
        (TASKS["sgcls"] | {"PROBE.FAULT": "halved"}, "must give back images.boxes"),
    ],
)
def test_what_it_cannot_have_is_refused(rectangles, tmp_path, settings, words):
    probe(rectangles, tmp_path, settings).refused(words)


def test_it_may_be_given_a_method_that_it_reads_itself(rectangles, tmp_path):
    probe(rectangles, tmp_path, BOTH | {"LOSS.NAME": "focal", "PROBE.FAULT": "reads the loss"}).succeeded()
    assert read(tmp_path / "results.json").keys() == {"baseline", "nice"}


def test_its_checkpoint_cannot_teach_nist_or_serve_pos_nsd(learnt, drawn, tmp_path):
    checkpoint, flags = shutil.copy(learnt / "baseline/model.safetensors", tmp_path), ["--plugin", EXAMPLE]
    for stage, key in (("nist", "NIST.TAIL_TEACHER"), ("nice", "NICE.POS_NSD.MODEL")):
        settings = {"PIPELINE.STAGES": f"baseline,{stage}", key: checkpoint}
        train(drawn, tmp_path / stage, settings, flags=flags).refused(key, "OneStage is a whole model")


def test_settings_of_the_built_in_layers_are_named_as_unread(rectangles, tmp_path):
    run = probe(rectangles, tmp_path, {f"{HEAD}.BATCH_SIZE_PER_IMAGE": 9, "INPUT.TO_BGR255": False}).succeeded()
    (warning,) = [line for line in run.err.splitlines() if "does not read" in line]
    assert (
        all(key in warning for key in ("BATCH_SIZE_PER_IMAGE", "EMBED_DIM", "TO_BGR255")) and "MIN_SIZE" not in warning
    )


def test_a_loop_of_ones_own_gives_the_stages_model(scenes, tmp_path):
    one_stage(scenes, tmp_path / "out").succeeded()
    with plugins_loaded([EXAMPLE]):
        cfg = api.load_config(CONFIG, TINY | BRIEF | {"DATASETS.DIR": scenes, "OUTPUT_DIR": tmp_path / "own"})
        run = api.prepare(cfg)
        model = run.build_model()
        loader, losses = run.build_loader(model), run.build_losses(model)
        optimizer = api.build_optimizer(cfg, losses)
        scheduler = api.build_scheduler(cfg, optimizer, len(loader))
        for step, batch in enumerate(loader, start=1):
            api.seed_step(cfg, step)
            optimizer.zero_grad()
            sum(losses(batch).values()).backward()
            torch.nn.utils.clip_grad_norm_(losses.parameters(), cfg.SOLVER.GRAD_NORM_CLIP)
            optimizer.step()
            scheduler.step()
        assert api.score_model(run, model)["mAP"] == read(tmp_path / "out/baseline/metrics.json")["mAP"]
    assert same_weights(model.state_dict(), weights(tmp_path / "out"))


def test_a_hook_and_a_stage_of_ones_own_serve_it(scenes, tmp_path):
    (tmp_path / "stages.py").write_text(
        "import nicest\n"
        "@nicest.register_stage('commonest')\n"
        "class Commonest(nicest.Stage):\n"
        "    def train(self, folder):\n"
        "        train = self.training.data.train\n"
        "        self.fit(folder, train.with_relations(train.relations[train.relations.predicates == 1]))\n"
    )
    plugins = [tmp_path / "stages.py", ROOT / "examples/ema.py", ROOT / "examples/self_training.py"]
    one_stage(scenes, tmp_path / "plain", {"PIPELINE.STAGES": "baseline,commonest"}, plugins).succeeded()
    one_stage(scenes, tmp_path / "averaged", {"SOLVER.HOOKS": "ema"}, plugins).succeeded()
    for other in (weights(tmp_path / "plain", "commonest"), weights(tmp_path / "averaged")):
        assert not same_weights(other, weights(tmp_path / "plain"))
    settings = {"PIPELINE.STAGES": "baseline,self_training", "SELF_TRAINING.TEACHER": "baseline"}
    one_stage(scenes, tmp_path / "plain", settings, plugins).refused("cannot be asked to score chosen pairs")
