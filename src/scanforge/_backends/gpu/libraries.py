"""Finds the vendors' shared libraries, and prefers those that the user's framework has loaded."""

from __future__ import annotations

import functools
from pathlib import Path

from scanforge import _platform


@functools.cache
def nvrtc_path() -> Path:
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        return Path(str(load_nvidia_dynamic_lib("nvrtc").abs_path))
    except DynamicLibNotFoundError as error:
        raise ImportError(
            "scanforge needs NVRTC for arrays on an NVIDIA GPU: pip install nvidia-cuda-nvrtc-cu12"
        ) from error


@functools.cache
def hip_path() -> Path:
    """A second copy of the runtime would know none of the framework's streams and memory."""
    for path in map(Path, _platform.mapped_files()):
        if path.name.startswith("libamdhip64"):
            return path
    raise ImportError(
        "no HIP runtime is loaded: for an AMD GPU, install your array library's ROCm build on Linux"
    )


def hiprtc_path() -> Path:
    folder = hip_path().parent
    for path in sorted(folder.glob("libhiprtc.so*")):
        return path
    raise ImportError(
        f"scanforge needs HIPRTC for arrays on an AMD GPU, and {folder} has no libhiprtc.so: "
        "install ROCm's hip-runtime-amd"
    )
