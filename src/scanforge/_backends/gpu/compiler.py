"""Compiles a kernel's source with NVRTC or HIPRTC. Neither needs a GPU."""

from __future__ import annotations

import ctypes
import functools
from abc import ABC, abstractmethod
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from typing import Any, NamedTuple

from scanforge import _platform
from scanforge._backends import disk_cache
from scanforge._backends.gpu import libraries
from scanforge._backends.gpu.runtime import Kernel

# The kernels wait for one another, which needs the memory model that came with this one.
_OLDEST_CAPABILITY = 70


class Target(NamedTuple):
    """("cuda", "sm_90") or ("hip", "gfx942")."""

    kind: str
    architecture: str


class Compiled(NamedTuple):
    image: bytes
    # Warnings, and the kernel's registers and spills.
    log: str


def compile_kernel(kernel: Kernel, target: Target) -> bytes:
    """What the driver loads, from the disk cache if it is there."""
    compiler = compiler_for(target.kind)
    described = (compiler.release, compiler.options(target.architecture), kernel.text)
    return disk_cache.cached(repr(described), lambda: compile_with_log(kernel, target).image)


def compile_with_log(kernel: Kernel, target: Target) -> Compiled:
    """Always compiles."""
    return compiler_for(target.kind).compile(kernel, target.architecture)


def compiler_for(kind: str) -> Compiler:
    return hiprtc() if kind == "hip" else nvrtc()


class Compiler(ABC):
    """The two libraries have the same functions under different prefixes."""

    _prefix: str
    _library: ctypes.CDLL
    # Tells apart the builds of a compiler.
    release: tuple[int, ...]

    @abstractmethod
    def options(self, architecture: str) -> list[str]:
        """Each rounding is one that the source spells out, or two kernels could disagree."""

    @abstractmethod
    def _product(self, architecture: str) -> str:
        """What the library calls the image."""

    def compile(self, kernel: Kernel, architecture: str) -> Compiled:
        options = [option.encode() for option in self.options(architecture)]
        program = c_void_p()
        self._call(
            "CreateProgram", byref(program), kernel.text.encode(), b"kernel.cu", 0, None, None
        )
        try:
            listed = (c_char_p * len(options))(*options)
            status = self._function("CompileProgram")(program, len(options), listed)
            log = self._fetch("ProgramLog", program).rstrip(b"\0").decode(errors="replace")
            self._check(status, log)
            return Compiled(self._fetch(self._product(architecture), program), log)
        finally:
            self._function("DestroyProgram")(byref(program))

    def _fetch(self, what: str, program: c_void_p) -> bytes:
        size = c_size_t()
        self._call(f"Get{what}Size", program, byref(size))
        content = ctypes.create_string_buffer(size.value)
        if size.value:
            self._call(f"Get{what}", program, content)
        return content.raw

    def _function(self, name: str) -> Any:
        return getattr(self._library, self._prefix + name)

    def _call(self, name: str, *args: Any) -> None:
        self._check(self._function(name)(*args))

    def _check(self, status: int, log: str = "") -> None:
        if status:
            describe = self._function("GetErrorString")
            describe.restype = c_char_p
            raise RuntimeError(f"a GPU kernel did not compile: {describe(status).decode()}\n{log}")


class Nvrtc(Compiler):
    _prefix = "nvrtc"

    def __init__(self) -> None:
        path = libraries.nvrtc_path()
        self._library = ctypes.CDLL(str(path))
        major, minor, count = c_int(), c_int(), c_int()
        self._call("Version", byref(major), byref(minor))
        self.version = major.value, minor.value
        # NVRTC 13.0 does not look beside itself for this, and whoever loaded it may not have.
        for builtins in path.parent.glob(_platform.NVRTC_BUILTINS.format(*self.version)):
            ctypes.CDLL(str(builtins))
        self.release = (*self.version, path.stat().st_size)  # it does not tell its patch level
        self._call("GetNumSupportedArchs", byref(count))
        capabilities = (c_int * count.value)()
        self._call("GetSupportedArchs", capabilities)
        self._capabilities: list[int] = list(capabilities)

    def require(self, capability: int, driver_major: int) -> None:
        """Raises unless this card and driver can run what this NVRTC compiles."""
        card = f"this GPU has compute capability {capability / 10}"
        if capability < _OLDEST_CAPABILITY:
            raise RuntimeError(
                f"{card}, and scanforge needs {_OLDEST_CAPABILITY / 10} or later: "
                "use a newer card, or arrays on the CPU"
            )
        name = "NVRTC {}.{}".format(*self.version)
        older = (
            "install your array library's build for CUDA 12, with `pip uninstall "
            "nvidia-cuda-nvrtc` and `pip install nvidia-cuda-nvrtc-cu12`"
        )
        if capability < min(self._capabilities):
            raise RuntimeError(f"{card}, for which {name} no longer compiles: {older}")
        if driver_major < self.version[0]:
            other_way = f", or {older}" if driver_major == 12 else ""
            raise RuntimeError(
                f"the NVIDIA driver is for CUDA {driver_major}, too old for {name}: "
                f"install a driver for CUDA {self.version[0]} or later{other_way}"
            )

    def options(self, architecture: str) -> list[str]:
        return [
            f"--gpu-architecture={self._nearest(architecture)}",
            "--std=c++17",
            "--device-as-default-execution-space",
            "--fmad=false",
            "--ftz=false",
            "--prec-div=true",
            "--prec-sqrt=true",
            "--ptxas-options=-v",
            # From this version on it would keep a second copy of each kernel on disk.
            *(["--no-cache"] if self.version >= (12, 9) else []),
        ]

    def _product(self, architecture: str) -> str:
        return "CUBIN" if self._nearest(architecture) == architecture else "PTX"

    def _nearest(self, architecture: str) -> str:
        """A card that is newer than this NVRTC gets PTX, which its driver compiles."""
        capability = int(architecture.removeprefix("sm_"))
        earlier = [known for known in self._capabilities if known <= capability]
        return f"compute_{max(earlier)}" if earlier and capability not in earlier else architecture


class Hiprtc(Compiler):
    _prefix = "hiprtc"

    def __init__(self) -> None:
        path = libraries.hiprtc_path()
        self._library = ctypes.CDLL(str(path))
        version = c_int()  # HIPRTC's own number stays the same from release to release
        ctypes.CDLL(str(libraries.hip_path())).hipRuntimeGetVersion(byref(version))
        self.release = (version.value, path.stat().st_size)

    def options(self, architecture: str) -> list[str]:
        return [
            f"--offload-arch={architecture}",
            "-std=c++17",
            "-O3",
            "-ffp-contract=off",
            "-fno-gpu-flush-denormals-to-zero",
            "-fhip-fp32-correctly-rounded-divide-sqrt",
            "-Rpass-analysis=kernel-resource-usage",
        ]

    def _product(self, architecture: str) -> str:
        return "Code"


nvrtc = functools.cache(Nvrtc)
hiprtc = functools.cache(Hiprtc)
