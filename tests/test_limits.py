"""Input past a stated limit is refused quickly and in little memory. Below it, memory stays flat."""

import resource
import struct
import tracemalloc
import zipfile
import zlib

import numpy as np
import pytest
from children import start
from helpers import HEAD, ROOT, Touches, copy_of, editing, make_split, nicest, read, row_of_boxes, run_tiny, write_split

from nicest.build import limits
from sgg.data.batching.order import FileOrder

CAPS = {resource.RLIMIT_DATA: 4 * 2**30, resource.RLIMIT_CPU: 20}


def capped(tmp_path, *arguments):
    return start(arguments, tmp_path, limits=CAPS).result()


def train_capped(tmp_path, data, *settings, config=ROOT / "configs/boxes/baseline.yaml"):
    return capped(
        tmp_path, "train_net", "--config-file", config, "DATASETS.DIR", data, "OUTPUT_DIR", tmp_path, *settings
    )


def write_large_vocabulary(folder, classes, predicates):
    image, names = (row_of_boxes(3), [1, 2, classes], [(0, 2, predicates)]), [f"p{n}" for n in range(predicates)]
    for split in ("train", "test"):
        write_split(folder, split, make_split([image] * 4, classes=classes, predicates=names))
    return folder


@pytest.mark.parametrize(("classes", "predicates"), [(1000, 1000), (5000, 50)])
def test_large_vocabularies_run_without_the_bias(tmp_path, classes, predicates):
    train_capped(tmp_path, write_large_vocabulary(tmp_path, classes, predicates), "REPORT", False).succeeded()
    assert len(read(tmp_path / "results.json")["baseline"]["per_predicate"]) == predicates


def test_a_bias_that_memory_cannot_hold(tmp_path):
    data = write_large_vocabulary(tmp_path, 3000, 100)
    train_capped(tmp_path, data, f"{HEAD}.PREDICT_USE_BIAS", True).refused("909,606,101 entries", "PREDICT_USE_BIAS")


def test_a_tree_prior_that_memory_cannot_count(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "_memory_left", lambda: 10**9)
    settings = {f"{HEAD}.PREDICTOR": "VCTreePredictor", f"{HEAD}.PREDICT_USE_BIAS": False}
    run_tiny("train_net", write_large_vocabulary(tmp_path, 2000, 100), tmp_path, settings).refused("VCTree", "1.8 GB")


def test_crowded_images_are_tested_in_smaller_batches():
    counts = [10] * 5 + [1000, 400, 400, 400, 10]
    split = make_split([(row_of_boxes(count), [1] * count, []) for count in counts])
    order = FileOrder(split, 4)
    assert [order(step).indices.tolist() for step in order.steps] == [[0, 1, 2, 3], [4], [5], [6, 7], [8, 9]]
    detected = FileOrder(split, 4, start=6, object_counts=np.full(10, 400))
    assert [detected(step).indices.tolist() for step in detected.steps] == [[6, 7], [8, 9]]


def test_too_many_boxes(scenes, tmp_path):
    with editing(data := copy_of(scenes, tmp_path), "train") as document:
        document["annotations"] += [document["annotations"][0] | {"id": -n} for n in range(1, 100_000)]
    train_capped(tmp_path, data).refused("image 0", "1,000 boxes")


def test_too_many_classes(scenes, tmp_path):
    with editing(data := copy_of(scenes, tmp_path), "train") as document:
        document["categories"] += [{"id": n, "name": f"class {n}"} for n in range(100, 100_000)]
    train_capped(tmp_path, data).refused("classes", "50,000")


@pytest.mark.parametrize("side", [12_500, 100_000])
def test_too_many_pixels(scenes, tmp_path, side):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    (copy_of(scenes, tmp_path) / "test/70.jpg").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b""))
    capped(tmp_path, "check_data", tmp_path / "data").refused("70.jpg", "pixels")


def test_a_width_that_no_memory_holds(scenes, tmp_path):
    train_capped(tmp_path, scenes, "MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM", 10**9).refused("MLP_HEAD_DIM")


def test_a_config_whose_aliases_multiply(scenes, tmp_path):
    levels = (f"k{n + 1}: &k{n + 1} {{a: *k{n}, b: *k{n}, c: *k{n}}}" for n in range(40))
    (tmp_path / "c.yaml").write_text("\n".join(["k0: &k0 1", *levels]))
    train_capped(tmp_path, scenes, config=tmp_path / "c.yaml").refused("aliases")


@pytest.mark.parametrize(("shape", "zeros"), [((10**12, 4), 0), ((2**23, 4), 2**28)])
def test_predictions_that_unpack_to_too_much(scenes, tmp_path, shape, zeros):
    with (
        zipfile.ZipFile(tmp_path / "p.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("68/boxes.npy", "w") as member,
    ):
        np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": shape})
        member.write(bytes(zeros))
    capped(tmp_path, "evaluate", "--dataset", scenes, "--predictions", tmp_path / "p.npz", "--task", "sgdet").refused(
        "p.npz"
    )


def test_predictions_and_configs_run_no_code(scenes, tmp_path):
    np.savez(tmp_path / "p.npz", **{"68/boxes": np.array([Touches(tmp_path / "ran")], dtype=object)})
    nicest("evaluate", "--dataset", scenes, "--predictions", tmp_path / "p.npz", "--task", "sgdet").refused("p.npz")
    (tmp_path / "c.yaml").write_text(f"SEED: !!python/object/apply:builtins.open ['{tmp_path / 'ran'}', w]")
    (tmp_path / "c.py").write_text(f"open('{tmp_path / 'ran'}', 'w')")
    for config in ("c.yaml", "c.py"):
        nicest("train_net", "--config-file", tmp_path / config).refused(config)
    assert not (tmp_path / "ran").exists()


def test_memory_does_not_grow_with_the_predictions(tmp_path):
    """Ninety more images of 40 boxes have 4.5 MB of predictions."""
    image, peaks = (row_of_boxes(40), [1] * 40, [(0, 1, 1)]), []
    for images in (10, 10, 100):  # the first run loads what the others reuse
        for split, count in (("train", 2), ("val", 1), ("test", images)):
            write_split(tmp_path, split, make_split([image] * count))
        settings = {"TEST.IMS_PER_BATCH": 5, "TEST.SAVE_PREDICTIONS": True, "SOLVER.MAX_ITER": 0}
        if not peaks:
            run_tiny("train_net", tmp_path, tmp_path, settings).succeeded()
        tracemalloc.start()
        run_tiny("test_net", tmp_path, tmp_path, settings).succeeded()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 1.5e6
