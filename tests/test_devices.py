"""A GPU against the CPU. `make gpu` runs this file with GPU_CHECK=cuda, on every model, task and precision.

Otherwise the GPU is a simulated one, which takes a GPU's paths through the code and refuses misplaced tensors. It
runs a few of those cases, or with GPU_CHECK=simulated all of them.
"""

import os
import re
import signal
import time
from contextlib import nullcontext
from dataclasses import replace
from functools import partial, partialmethod
from itertools import cycle, product

import numpy as np
import pytest
import tiny_detectors
import torch
from children import start_training
from helpers import EVERYTHING, HEAD, ROOT, as_arguments, read, run_tiny, train, weights, with_detector
from hypothesis import given
from hypothesis import strategies as st

import nice
from benchmarks import runs, throughput
from benchmarks.device_waits import waits_of_a_step
from benchmarks.runs import NARROW_RECIPE, TASKS, after_each_step, can_serve, every_model, every_objective
from benchmarks.simulated_gpu import DEVICE, simulated_gpu, waits_listed
from nice import distances, nsc
from nicest import Predictor
from nicest.demo.scenes import write_dataset
from nicest.model.frozen_halves.faster_rcnn import FasterRCNN
from sgg import boxes as box_ops
from sgg.detector import nms
from sgg.detector.rpn import AnchorScores, ProposalLimits, RegionProposalNetwork
from sgg.transfers import to_device, to_host

IS_FULL, IS_CUDA = bool(os.environ.get("GPU_CHECK")), os.environ.get("GPU_CHECK") == "cuda"
GPU, on_gpu = ("cuda", nullcontext) if IS_CUDA else (DEVICE, simulated_gpu)

# How far the GPU may be from the CPU's float32. Stored features are rounded to float16 in any precision.
TOLERANCES = {"float32": 0.01, "float16": 0.05, "bfloat16": 0.15}
BOXES, STORED = {"FEATURES.MODE": "none"}, {"FEATURES.MODE": "cached"}
MODELS = every_model()
METHODS = MODELS | {
    "Motifs on stored fc7": STORED,
    "VCTree under TDE": MODELS["CausalAnalysisPredictor"] | {f"{HEAD}.CAUSAL.CONTEXT_LAYER": "vctree"},
    **{name: objective | BOXES for name, objective in every_objective().items()},
}
METHODS["gcl"] |= {"GCL.RATIO": 1}  # or so few labels would make one group, which has no classifier of its own
ONE_STEP_WITHOUT_CHANCE = {
    "SOLVER.MAX_ITER": 1,
    "SOLVER.BASE_LR": 1e-9,  # so that both devices go on to test the same weights
    "TEST.SAVE_PREDICTIONS": True,
    "FEATURES.DROPOUT": 0,
    f"{HEAD}.TRANSFORMER.DROPOUT_RATE": 0,
    f"{HEAD}.CLASS_NAMES.NOISE": 0,
    f"{HEAD}.CONTEXT_REL_LAYER": 2,
}


def cases():
    """Each method with each task and precision. A quick run gives each model one of those, in turn."""
    every = product(METHODS, TASKS, TOLERANCES)
    if not IS_FULL:
        turns = zip(MODELS, cycle(reversed(TASKS)), cycle(["float32", "float16", "float32", "bfloat16"]))
        every = [(name, task if can_serve(MODELS[name], task) else "predcls", dtype) for name, task, dtype in turns]
    return [(name, task, dtype) for name, task, dtype in every if can_serve(METHODS[name], task)]


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    write_dataset(folder, [4, 1, 8 if IS_FULL else 2], 3)
    return folder


@pytest.fixture(scope="module")
def on_detector(few, detector):
    return {"DATASETS.DIR": few, "MODEL.PRETRAINED_DETECTOR_CKPT": detector, "INPUT.FLIP": False}


def step_and_predictions(settings, output):
    """The step's losses and gradient norm, and the test split's predictions."""
    steps = [{}]
    with after_each_step(lambda stage, step, figures: steps.append(figures)):
        runs.train(NARROW_RECIPE, settings | ONE_STEP_WITHOUT_CHANCE | {"OUTPUT_DIR": output})
    return steps[-1], dict(np.load(output / "baseline/predictions.npz"))


def median_gap(expected, found):
    """Between the log-probabilities of the same pair, over their spread. A pair that `found` lacks is infinitely far.

    Rounding rightly flips a few close choices of boxes, classes and trees, which a median passes over.
    """
    gaps = []
    for image in {name.split("/")[0] for name in expected}:
        boxes, pairs, scores = (expected[f"{image}/{name}"] for name in ("boxes", "pairs", "predicate_scores"))
        ious = box_ops.iou(boxes[:, None], found[f"{image}/boxes"][None])
        twins = np.where(ious.max(axis=1) > 0.7, ious.argmax(axis=1), -1)
        theirs = dict(zip(map(tuple, found[f"{image}/pairs"]), found[f"{image}/predicate_scores"], strict=True))
        for pair, own in zip(map(tuple, twins[pairs]), np.log(scores + 1e-9), strict=True):
            spread = max(own.std(), 0.01)
            gaps.append(np.abs(np.log(theirs[pair] + 1e-9) - own).mean() / spread if pair in theirs else np.inf)
    assert gaps
    return np.median(gaps)


def start_alike_on_any_device(layer):
    """A lazy layer is filled where it lies, and a GPU's generator would draw other weights than the CPU's."""
    if not layer.has_uninitialized_params() and layer.in_features:
        for parameter in layer.parameters():
            parameter.data.copy_(torch.rand(parameter.shape, generator=torch.Generator().manual_seed(0)) - 0.5)


def in_float32(frozen, on_pixels, job):
    return on_pixels(frozen, replace(job, runtime=replace(job.runtime, dtype=torch.float32)))


@pytest.fixture(scope="module")
def on_the_cpu():
    """By method and task, as the precisions share them."""
    return {}


@pytest.mark.parametrize(("name", "task", "dtype"), cases())
def test_a_gpu_trains_and_predicts_as_the_cpu_does(
    on_detector, on_the_cpu, computed_in, tmp_path, monkeypatch, name, task, dtype
):
    monkeypatch.setattr(torch.Tensor, "exponential_", lambda noise: noise.fill_(1))  # VCTree's draws of classes
    monkeypatch.setattr(torch.nn.LazyLinear, "reset_parameters", start_alike_on_any_device)
    # From its usual start, float16's loss scale would overflow at the only step.
    monkeypatch.setattr(torch.amp, "GradScaler", partial(torch.amp.GradScaler, init_scale=16.0))
    settings = on_detector | TASKS[task] | METHODS[name] | {"DATALOADER.NUM_WORKERS": 2}
    if (name, task) not in on_the_cpu:
        on_the_cpu[name, task] = step_and_predictions(settings | {"MODEL.DEVICE": "cpu"}, tmp_path / "cpu")
    expected_figures, expected_predictions = on_the_cpu[name, task]

    def run(folder):
        with on_gpu():
            figures, found = step_and_predictions(settings | {"MODEL.DEVICE": GPU, "DTYPE": dtype}, tmp_path / folder)
        assert figures.keys() == expected_figures.keys() and np.isfinite(list(figures.values())).all()
        return figures, median_gap(expected_predictions, found)

    figures, gap = run("gpu")
    assert dtype in computed_in["Linear"]
    if task == "sgdet" and dtype != "float32":
        # One other detection changes its image's context and training pairs. So the limits hold for the same boxes.
        assert np.isfinite(gap), "most of the CPU's pairs were not found"
        monkeypatch.setattr(FasterRCNN, "on_pixels", partialmethod(in_float32, FasterRCNN.on_pixels))
        figures, gap = run("gpu, on the detections of float32")
    assert gap < TOLERANCES[dtype]
    assert figures == pytest.approx(expected_figures, rel=TOLERANCES[dtype], abs=1e-3)


@pytest.mark.parametrize(("task", "dtype"), list(product(TASKS, TOLERANCES)) if IS_FULL else [("sgdet", "float16")])
def test_a_whole_model_trains_on_a_gpu_as_on_the_cpu(few, tmp_path, monkeypatch, task, dtype):
    monkeypatch.setattr(torch.amp, "GradScaler", partial(torch.amp.GradScaler, init_scale=16.0))
    settings = TASKS[task] | {"DATASETS.DIR": few, "SOLVER.MAX_ITER": 1, "ONE_STAGE.JITTER": 0, "REPORT": False}
    example, steps = ROOT / "examples/one_stage", []

    def run(device, dtype):
        own = {"MODEL.DEVICE": device, "DTYPE": dtype, "OUTPUT_DIR": tmp_path / str(len(steps))}
        with after_each_step(lambda stage, step, figures: steps.append(figures)):
            runs.train(f"{example}.yaml", settings | own, "--plugin", f"{example}.py")

    run("cpu", "float32")
    with on_gpu():
        run(GPU, dtype)
    assert steps[1] == pytest.approx(steps[0], rel=TOLERANCES[dtype])


@pytest.mark.parametrize("mode", ["cached", "online"] if IS_FULL else ["cached"])
def test_a_checkpoint_is_moved_to_the_gpu_to_be_tested_or_to_teach(on_detector, few, tmp_path, mode):
    settings = on_detector | TASKS["sgcls"] | {"FEATURES.MODE": mode, "SOLVER.MAX_ITER": 1}
    runs.train(NARROW_RECIPE, settings | {"OUTPUT_DIR": tmp_path, "MODEL.DEVICE": "cpu"}, "--skip-test")
    checkpoint, on_boxes = tmp_path / "baseline/model.safetensors", TASKS["predcls"] | BOXES
    teaching = {"PIPELINE.STAGES": "nist", "NIST.HEAD_TEACHER": checkpoint, "NIST.TAIL_TEACHER": checkpoint}
    settings |= {"MODEL.DEVICE": GPU}
    with on_gpu():
        with_detector("test_net", few, tmp_path / "test", settings | {"MODEL.WEIGHT": checkpoint}).succeeded()
        with_detector("train_net", few, tmp_path / "student", settings | on_boxes | teaching).succeeded()


@pytest.mark.parametrize("dtype", TOLERANCES if IS_FULL else ["float32"])
def test_the_detector_goes_on_learning_on_a_gpu(drawn, few, detector, tmp_path, dtype):
    settings = {"MODEL.RELATION_ON": False, "MODEL.WEIGHT": detector, "MODEL.DEVICE": GPU, "DTYPE": dtype}
    settings |= {"SOLVER.MAX_ITER": 20 if IS_FULL else 1, "SOLVER.BASE_LR": 1e-4}
    with on_gpu():
        with_detector("train_net", drawn if IS_FULL else few, tmp_path, settings).succeeded()
    assert read(tmp_path / "results.json")["detector"]["mAP"] > 35
    name = "frozen.detector.backbone.body.layer2.0.conv1.weight"
    assert not torch.equal(weights(tmp_path, "detector")[name], weights(detector.parents[1], "detector")[name])


@pytest.mark.parametrize("dtype", TOLERANCES if IS_FULL else ["float32"])
def test_every_stage_runs_on_a_gpu_and_its_checkpoint_on_the_cpu(scenes, tmp_path, downloads, dtype):
    """With timm's features, the judge, validation and the Predictor."""
    settings = EVERYTHING | {"MODEL.DEVICE": GPU, "DTYPE": dtype, "SOLVER.MAX_ITER": 6 if IS_FULL else 1}
    settings |= {"NIST.OFFLINE": dtype == "float16", "SOLVER.KEEP_BEST": "R@100", "TEST.SAVE_PREDICTIONS": True}
    settings |= {"FEATURES.MODE": "cached", "FEATURES.BACKBONE": "test_resnet", "FEATURES.IMAGE_SIZE": 64}
    checkpoint = tmp_path / "gpu/nist/model.safetensors"
    with on_gpu():
        train(scenes, tmp_path / "gpu", settings).succeeded()
        predictor = Predictor(checkpoint, device=str(GPU))
        boxes, labels = [[0, 0, 50, 50], [30, 30, 90, 90]], predictor.vocabulary.classes[1:3]
        assert predictor(next(scenes.glob("test/*.jpg")), boxes, labels).triplets(1)
    on_cpu = {"MODEL.WEIGHT": checkpoint, "MODEL.DEVICE": "cpu", "DTYPE": "float32"}
    run_tiny("test_net", scenes, tmp_path / "cpu", settings | on_cpu).succeeded()
    expected, found = (dict(np.load(tmp_path / side / "predictions.npz")) for side in ("cpu", "gpu/nist"))
    assert median_gap(expected, found) < TOLERANCES[dtype]


@pytest.mark.parametrize("kind", tiny_detectors.KINDS if IS_FULL else ["owlvit"])
def test_a_pretrained_detector_on_a_gpu(few, tmp_path, kind):
    folder = tiny_detectors.save(kind, tmp_path / kind)
    side = 128 if kind == "grounding_dino" else tiny_detectors.SIDE  # its last map must have several cells
    settings = {"DETECTOR.NAME": folder, "DETECTOR.VECTORS": True, "DETECTOR.IMAGE_SIZE": side}
    settings |= {"SOLVER.MAX_ITER": 2, "SOLVER.TO_VAL": False, "TEST.SAVE_PREDICTIONS": True, "MODEL.DEVICE": GPU}
    with on_gpu():
        train(few, tmp_path, settings, "configs/sgdet/baseline.yaml").succeeded()
        Predictor(tmp_path / "baseline/model.safetensors", device=str(GPU))(next(few.glob("test/*.jpg")))
    predictions = np.load(tmp_path / "baseline/predictions.npz")
    assert sum(len(array) for name, array in predictions.items() if name.endswith("boxes"))


def test_pos_nsd_and_nsc_give_the_same_on_a_gpu_in_blocks_of_any_size(monkeypatch):
    rng = np.random.default_rng(0)
    features = rng.standard_normal((700, 24), np.float32)
    samples = features, rng.integers(1, 5, 700), rng.integers(2, size=(700, 2)), rng.integers(4, size=700)
    densities, (predicates, shares) = nice.local_density(features, 0.25), nice.correct_labels(*samples)
    monkeypatch.setattr(distances, "BLOCK_ON_A_GPU", 256)
    monkeypatch.setattr(nsc, "_NUMBERS_PER_BLOCK", 24 * 20)
    with on_gpu():
        assert np.array_equal(nice.local_density(features, 0.25, device=GPU), densities)
        found = nice.correct_labels(*samples, device=GPU)
    assert np.array_equal(found[0], predicates) and found[1] == pytest.approx(shares)


@given(counts=st.lists(st.integers(0, 30), min_size=1, max_size=5))
def test_nms_keeps_the_same_on_a_gpu(counts):
    rng = np.random.default_rng(counts)
    corners, labels = rng.random((sum(counts), 2), np.float32) * 20, rng.integers(2, size=sum(counts))
    inputs = [torch.from_numpy(one) for one in (np.hstack([corners, corners + 25]), rng.random(len(corners)), labels)]
    expected = nms.nms_per_class(*inputs, counts, 0.5)
    with on_gpu():
        found = nms.nms_per_class(*(tensor.to(GPU) for tensor in inputs), counts, 0.5)
        assert sorted(found.tolist()) == sorted(expected.tolist())


def test_a_gpu_compares_the_proposals_of_one_level_at_a_time_in_float32(monkeypatch):
    calls, suppress = [], nms.ops.nms
    monkeypatch.setattr(nms.ops, "nms", lambda boxes, *rest: calls.append(boxes) or suppress(boxes, *rest))
    torch.manual_seed(0)
    shape = {"strides": [4, 8], "sizes": [16, 32], "aspect_ratios": [1], "nms_threshold": 0.5, "min_size": 14}
    network = RegionProposalNetwork(input_width=2, width=2, **shape)
    scores, sizes = network([torch.randn(3, 2, 8, 8), torch.randn(3, 2, 4, 4)]), torch.full((3, 2), 32.0)
    boxes, present = network.propose(scores, sizes, ProposalLimits(50, 8, 12))
    calls.clear()
    with on_gpu():
        sent = AnchorScores(*([level.to(GPU) for level in levels] for levels in vars(scores).values()))
        found = [tensor.cpu() for tensor in network.propose(sent, sizes.to(GPU), ProposalLimits(50, 8, 12))]
    assert [(len(call), call.dtype) for call in calls] == [(50, torch.float32)] * 3 + [(16, torch.float32)] * 3
    assert present.any()
    torch.testing.assert_close(found, [boxes, present])


@pytest.mark.parametrize("ranks", [1, 2] if IS_FULL else [1])
def test_a_killed_run_goes_on_to_the_same_weights(scenes, tmp_path, ranks):
    """Two GPUs exchange their gradients through NCCL. Child processes cannot be simulated, so they take the CPU."""
    if IS_CUDA and torch.cuda.device_count() < ranks:
        pytest.skip("NCCL needs two GPUs")
    settings = {"MODEL.DEVICE": "cuda" if IS_CUDA else "cpu", "SOLVER.MAX_ITER": 120 if IS_CUDA else 40}
    # Unlike Adam, SGD does not magnify the rounding of a GPU's unordered sums.
    settings |= {
        "SOLVER.OPTIMIZER": "SGD",
        "SOLVER.CHECKPOINT_PERIOD": 2,
        "SOLVER.MAX_EPOCHS": 0,
        "SOLVER.TO_VAL": False,
    }

    def start(name):
        return start_training(scenes, tmp_path / name, settings, ranks)

    children = start("killed")
    while not any(tmp_path.glob("killed/**/training_state.pt")):
        assert children[0].process.is_alive(), children[0].log.read_text()
        time.sleep(0.01)
    for child in children:
        child.send(signal.SIGKILL)
    assert [child.result().code for child in children] == [-signal.SIGKILL] * ranks
    logs = {name: [child.result().succeeded().err for child in start(name)] for name in ("killed", "unbroken")}
    assert "from step 0" in logs["unbroken"][0] and re.search("from step [1-9]", logs["killed"][0])
    torch.testing.assert_close(weights(tmp_path / "killed"), weights(tmp_path / "unbroken"), atol=1e-3, rtol=1e-3)


NIST = {"PIPELINE.STAGES": "baseline,nist", "NIST.TAIL_TEACHER": "baseline"}


@pytest.mark.parametrize(
    ("settings", "waits"),
    [
        (TASKS["predcls"] | NIST, 1),
        (TASKS["sgcls"] | STORED | MODELS["dlfe"], 1),
        (TASKS["sgcls"] | MODELS["VCTreePredictor"], 2),
        (TASKS["sgdet"], 3 + 2 * (5 + 2)),
    ],
)
def test_how_often_a_step_waits(on_detector, tmp_path, settings, waits):
    """On two images. NMS waits for each level of an image's proposals, and twice for its detections."""
    found = waits_of_a_step(on_detector | settings | {"OUTPUT_DIR": tmp_path, "SOLVER.IMS_PER_BATCH": 2})
    assert {len(lines) for lines in found.values()} == {waits}, found


def test_the_simulated_gpu_tells_waits_and_misplaced_tensors():
    with waits_listed() as waits:
        host = torch.arange(4.0)
        sent = to_device(host, DEVICE)
        made = (sent * 2).requires_grad_()
        made.sum().backward()
        host.nonzero(), host.sum().item(), to_host(sent), made[sent.long()]
        assert not waits and made.grad.device == DEVICE and host.is_cpu
        made[made > 1], made.grad.unique(), bool(made[0]), made.tolist(), made.cpu(), host.to(DEVICE)
        made[host.long()], made.new_tensor([1, 2]), torch.repeat_interleave(sent.long()), to_host(made, made)
        assert len(waits) == 10, waits
        for misplaced in (sent.numpy, lambda: sent + host, lambda: host[sent.long()]):
            with pytest.raises((TypeError, RuntimeError), match="device"):
                misplaced()


def test_the_simulated_gpu_draws_and_casts_as_cuda_does():
    def drawn_on(device):
        torch.manual_seed(0)
        return torch.rand(4, device=device).tolist()

    half, rows = torch.ones(2, dtype=torch.bfloat16), torch.arange(2)
    with simulated_gpu(), torch.autocast("cpu", torch.bfloat16):
        assert drawn_on(DEVICE) != drawn_on("cpu")
        sent, sent_rows = half.to(DEVICE), rows.to(DEVICE)
        assert (half.exp().dtype, sent.exp().dtype) == (torch.bfloat16, torch.float32)
        half.float().index_copy(0, rows, half)
        with pytest.raises(RuntimeError, match="dtype"):
            sent.float().index_copy(0, sent_rows, sent)
        with pytest.raises(RuntimeError, match="both the host and the device"):
            torch.stack([sent.sum(), half.sum()])


def test_throughput_is_measured(capsys):
    widths = {"NUM_GROUPS": 1, "WIDTH_PER_GROUP": 2, "STEM_OUT_CHANNELS": 4, "RES2_OUT_CHANNELS": 8}
    small = {f"MODEL.RESNETS.{key}": value for key, value in (widths | {"BACKBONE_OUT_CHANNELS": 4}).items()}
    small |= {"MODEL.BACKBONE.CONV_BODY": "R-50-FPN", "INPUT.MIN_SIZE_TRAIN": 32, "MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM": 8}
    small |= {f"{HEAD}.{key}": 8 for key in ("CONTEXT_POOLING_DIM", "CONTEXT_HIDDEN_DIM", "BATCH_SIZE_PER_IMAGE")}
    flags = ["--device", "cuda" if IS_CUDA else "cpu", "--images", "1", "--warm-up", "1", "--steps", "1"]
    throughput.main([*flags, *as_arguments(small)])
    rows = capsys.readouterr().out.splitlines()[2:]
    assert [float(row.split()[-4]) > 0 for row in rows] == [True] * len(throughput.ROWS)
