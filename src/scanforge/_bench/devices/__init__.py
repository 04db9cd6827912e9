"""Where the benchmark runs."""

from __future__ import annotations

from scanforge._bench.devices.base import Device

# A grid array has 2^size elements.
DEFAULT_SIZES = {"cpu": 24, "cuda": 26}


def open_device(name: str) -> Device:
    if name == "cuda":
        from scanforge._bench.devices.cuda import Cuda

        return Cuda()
    from scanforge._bench.devices.cpu import Cpu

    return Cpu()
