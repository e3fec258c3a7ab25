"""Refuses an NVIDIA GPU that this torch cannot use, where a run would else take the CPU or fail at its first kernel."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from typing import NamedTuple, NoReturn

import torch

from sgg.errors import UserError


class _Gpu(NamedTuple):
    name: str = "NVIDIA"
    capability: int = 0  # 70 for compute capability 7.0; 0 if it is unknown
    driver: int = 0  # its major version; 0 if it is unknown


class _Build(NamedTuple):
    tag: str  # the name of its package index
    oldest_driver: int
    capabilities: range


# In order of preference. The last two ended with earlier releases of torch, which pip finds by itself.
_BUILDS = (
    _Build("cu130", 580, range(75, 130)),
    _Build("cu126", 525, range(50, 100)),
    _Build("cu128", 570, range(100, 130)),
    _Build("cu118", 450, range(50, 100)),
)
_OR_THE_CPU = "To run on the CPU, set MODEL.DEVICE cpu (in predict, --device cpu) or CUDA_VISIBLE_DEVICES=''"


def require_no_idle_gpu() -> None:
    """Call it where torch finds no GPU. It passes if the machine has none, or CUDA_VISIBLE_DEVICES hides them all."""
    gpu = _first_visible_gpu()
    if gpu or torch.cuda.device_count():  # a CUDA build counts them even under a driver that it cannot work with
        cause = "it finds no device"
        try:
            torch.cuda.init()
        except (RuntimeError, AssertionError) as error:
            cause = str(error).partition(". ")[0]
        _refuse(gpu or _Gpu(), cause)


def require_kernels_for(device: torch.device) -> None:
    """Refuse a GPU of an architecture that this torch was not compiled for."""
    built = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    if not built:  # as under ROCm
        return
    major, minor = torch.cuda.get_device_capability(device)
    own = 10 * major + minor
    # Machine code (sm) serves later GPUs of its own generation, and PTX (compute) all later ones.
    if not any(int(number) <= own and (kind == "compute" or int(number) // 10 == major) for kind, number in built):
        gpu = _Gpu(torch.cuda.get_device_name(device), own, (_first_visible_gpu() or _Gpu()).driver)
        _refuse(gpu, f"it has no kernels for compute capability {major}.{minor}")


def _refuse(gpu: _Gpu, cause: str) -> NoReturn:
    driver = f", driver {gpu.driver}" if gpu.driver else ""
    raise UserError(
        f"torch {torch.__version__} cannot use this machine's GPU ({gpu.name}{driver}): {cause}. {_remedy(gpu)}. "
        + _OR_THE_CPU
    )


def _remedy(gpu: _Gpu) -> str:
    builds = [build for build in _BUILDS if not gpu.capability or gpu.capability in build.capabilities]
    if not builds:
        return "See pytorch.org/get-started for a build that serves it"
    if not gpu.capability and not gpu.driver:
        builds = builds[1:]  # the default build is the most demanding
    installed = f"cu{torch.version.cuda}".replace(".", "")
    for build in builds:
        if not gpu.driver or gpu.driver >= build.oldest_driver:
            if build.tag == installed:
                return "This build suits it, so look for the fault in the driver, with nvidia-smi"
            pip = f"{shlex.quote(sys.executable)} -m pip"  # under make, a bare pip is another environment's
            return (
                f"Install a build that can: {pip} uninstall -y torch torchvision && "
                f"{pip} install torch torchvision --index-url https://download.pytorch.org/whl/{build.tag}"
            )
    return f"Update the NVIDIA driver to {builds[0].oldest_driver} or later"


def _first_visible_gpu() -> _Gpu | None:
    """nvidia-smi lists the GPUs that this process may open, whatever torch and CUDA_VISIBLE_DEVICES are."""
    command = ["nvidia-smi", "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader"]
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    if first.isdecimal() or first.startswith(("GPU-", "MIG-")):  # CUDA stops at an entry that names no device
        with suppress(OSError, subprocess.SubprocessError, IndexError):
            listing = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
            if "version mismatch" in listing:  # only a machine with a GPU has the driver's module loaded
                raise UserError(
                    "torch cannot use this machine's GPU, since the NVIDIA driver that is running is not the one that "
                    f"is installed, as after an update. Restart the machine. {_OR_THE_CPU}"
                )
            gpus = re.findall(r"^(.+), (\d+)\.(\d), (\d+)\.", listing, re.MULTILINE)
            name, major, minor, driver = gpus[int(first) if first.isdecimal() else 0]
            return _Gpu(name, int(major + minor), int(driver))
    return None
