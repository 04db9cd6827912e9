"""The machine and the software on it."""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import platform
from typing import Any

import scanforge
from scanforge import _platform
from scanforge._backends import cpu, disk_cache
from scanforge._bench.contenders import is_installed

_LIBRARIES = ("torch", "jax", "cupy", "paddle", "dask", "scipy")
_PACKAGES = ("numpy", "ml_dtypes", "llvmlite", "nvrtc", *_LIBRARIES)
# These are published under one name for each kind of device. The last one found counts.
_OTHER_NAMES = {
    "cupy": ("cupy-cuda13x", "cupy-cuda12x", "cupy-rocm-7-0"),
    "nvrtc": ("nvidia-cuda-nvrtc-cu12", "nvidia-cuda-nvrtc"),
    "paddle": ("paddlepaddle", "paddlepaddle-gpu"),
}


def versions() -> dict[str, str]:
    """Of the packages that are installed, without importing them."""
    found = {"scanforge": scanforge.__version__, "python": platform.python_version()}
    for package in (*_PACKAGES, "accelerated-scan", "mamba-ssm", "fla-core"):
        for name in (package, *_OTHER_NAMES.get(package, ())):
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                found[package] = importlib.metadata.version(name)
    return found


def gpus() -> list[str]:
    """The names of the GPUs that PyTorch can use."""
    if not is_installed("torch"):
        return []
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [torch.cuda.get_device_name(index) for index in range(count)]


def hardware(device: str) -> dict[str, Any]:
    described = {
        "processor": _platform.processor_name(),
        "cores": os.cpu_count(),
        "threads": scanforge.get_num_threads(),
        "instruction_set": cpu.instruction_set(),
        "system": f"{platform.system()} {platform.machine()}",
    }
    return described | {"gpu": gpus()[0]} if device == "cuda" else described


def machine_title(hardware: dict[str, Any]) -> str:
    """Names all that figures depend on: runs with the same title can be merged."""
    if "gpu" in hardware:
        return str(hardware["gpu"])
    threads = f"{hardware['threads']} thread{'s' if hardware['threads'] != 1 else ''}"
    return f"{hardware['processor']}, {threads}, {hardware['instruction_set']}"


def describe() -> dict[str, str]:
    """The lines of `scanforge info`."""
    installed, host = versions(), hardware("cpu")
    no_gpu = "none" if "torch" in installed else "none (looking for one needs PyTorch)"
    return {
        **{name: installed.get(name, "not installed") for name in (*installed, *_PACKAGES)},
        "system": host["system"],
        "cpu": host["processor"],
        "instruction set": host["instruction_set"],
        "threads": str(host["threads"]),
        "gpu": ", ".join(gpus()) or no_gpu,
        "cache folder": disk_cache.folder(),
    }
