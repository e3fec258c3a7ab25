"""Machines whose GPU this torch cannot use. A script stands in for nvidia-smi, and torch's answers are patched."""

import re
import sys

import pytest
import torch
from helpers import train

from nicest.build.runtime import choose_device
from sgg.errors import UserError

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]
TOO_OLD = RuntimeError("The NVIDIA driver on your system is too old (found version 12040). Please update it")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Torch gives the `error` when it starts CUDA. Without one it finds the GPU, and has code for `architectures`."""

    def set_up(listing, error=None, cuda="13.0", architectures=CUDA_13, counted=0):
        def init():
            raise error

        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listing}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        answers = {"is_available": lambda: not error, "init": init, "device_count": lambda: counted}
        if not error:
            name, capability, _ = listing.split(", ")
            answers |= {
                "get_arch_list": lambda: architectures,
                "get_device_capability": lambda _: tuple(map(int, capability.split("."))),
                "get_device_name": lambda _: name,
                "set_device": lambda _: None,
            }
            monkeypatch.setattr(torch, "empty", lambda _, device: type("Empty", (), {"device": torch.device(device)}))
        for function, answer in answers.items():
            monkeypatch.setattr(torch.cuda, function, answer)

    return set_up


@pytest.mark.parametrize("device", ["", "cuda"])
@pytest.mark.parametrize(
    ("listing", "torch_says", "words"),
    [
        ("NVIDIA A100, 8.0, 550.54.15", {"error": TOO_OLD}, r"A100, driver 550.+too old.+whl/cu126"),
        ("NVIDIA A100, 8.0, 550.54.15", {"error": TOO_OLD}, f"{re.escape(sys.executable)}'? -m pip install"),
        ("Failed to initialize NVML: Driver/library version mismatch", {"error": RuntimeError("803")}, "Restart"),
        ("NVIDIA A100, 8.0, 515.65", {"error": TOO_OLD}, "whl/cu118"),
        ("NVIDIA B200, 10.0, 570.86", {"error": TOO_OLD}, "whl/cu128"),
        ("NVIDIA A100, 8.0, 440.33", {"error": TOO_OLD}, "Update the NVIDIA driver to 580"),
        ('Field "compute_cap" is not a valid field to query.', {"error": TOO_OLD, "counted": 1}, "too old.+whl/cu126"),
        ("NVIDIA H100, 9.0, 580.65", {"error": AssertionError("not compiled"), "cuda": None}, "compiled.+whl/cu130"),
        ("Tesla V100, 7.0, 580.65", {"error": AssertionError("not compiled"), "cuda": None}, "whl/cu126"),
        ("NVIDIA H100, 9.0, 580.65", {"error": RuntimeError("Error 802")}, "Error 802. This build suits it"),
        ("Tesla V100, 7.0, 580.65", {}, r"V100.+no kernels for compute capability 7\.0.+whl/cu126"),
        ("RTX 5090, 12.0, 580.65", {"cuda": "12.6", "architectures": ["sm_50", "sm_90"]}, "whl/cu130"),
        ("Tesla K80, 3.7, 470.82", {"cuda": "11.8", "architectures": ["sm_50"]}, "See pytorch.org"),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_refused_with_the_remedy(machine, listing, torch_says, words, device):
    machine(listing, **torch_says)
    with pytest.raises(UserError, match=f"{words}.+MODEL.DEVICE cpu"):
        choose_device(device)


@pytest.mark.parametrize(
    ("capability", "architectures"),
    [("8.9", CUDA_13), ("9.0", ["sm_90a"]), ("12.0", ["sm_80", "compute_90"]), ("9.4", ["gfx942"])],
)
def test_a_gpu_that_torch_can_use_is_taken(machine, capability, architectures):
    machine(f"A GPU, {capability}, 580.65", architectures=architectures)
    assert choose_device("").type == "cuda"


@pytest.mark.parametrize("visible", ["", "-1", "NoDevFiles", "1"])
def test_a_hidden_gpu_is_not_refused(machine, monkeypatch, visible):
    machine("NVIDIA A100, 8.0, 550.54", TOO_OLD)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert choose_device("").type == "cpu"


@pytest.mark.parametrize("listing", ["No devices were found", "NVIDIA-SMI has failed because it could not communicate"])
def test_a_machine_with_the_drivers_tools_but_no_gpu_is_not_refused(machine, listing):
    machine(listing, RuntimeError("No CUDA GPUs are available"))
    assert choose_device("").type == "cpu"


def test_a_run_stops_before_any_work_unless_it_asks_for_the_cpu(machine, scenes, tmp_path):
    machine("NVIDIA A100, 8.0, 550.54", TOO_OLD)
    train(scenes, tmp_path / "out").refused("whl/cu126")
    assert not (tmp_path / "out/cache").exists()
    train(scenes, tmp_path / "out", {"MODEL.DEVICE": "cpu", "SOLVER.MAX_ITER": 1}, flags=["--skip-test"]).succeeded()
