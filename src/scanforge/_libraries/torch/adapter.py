"""PyTorch tensors."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from itertools import compress
from typing import Any

import numpy.typing as npt
import torch
from torch.autograd import forward_ad

from scanforge._adapters.base import Adapter
from scanforge._backends.base import Run
from scanforge._dtypes import BY_NAME, FLOAT32, INT64, DType
from scanforge._engine.arrays import CACHE_SIZE, CPU, META, Array, Device, Spans, Spec
from scanforge._engine.pages import on_huge_pages
from scanforge._engine.scalars import converted, numpy_dtype
from scanforge._expr.encoding import Encoding
from scanforge._layout import Shape, dense_strides
from scanforge._libraries.torch.autograd import TorchArrayOps, _is_transforming, _is_wrapped
from scanforge._libraries.torch.tracing import dialect
from scanforge._tracing.dialect import Dialect

_NAMED = {name: dtype for name, dtype in BY_NAME.items() if hasattr(torch, name)}
_OURS: dict[object, DType] = {getattr(torch, name): dtype for name, dtype in _NAMED.items()}
_PYTHON_TYPES = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}
_NO_GPU = {"cpu": CPU, "meta": META}
# The allocators of torch.compile's own code. They skip the dispatcher, which a small call feels.
_guards: Any = torch._C._dynamo.guards
_PLAIN_DISPATCH = torch.Tensor.__torch_dispatch__
_PLAIN_TYPES = {torch.Tensor, torch.nn.Parameter}
_STRIDED, _is_grad_enabled = torch.strided, torch.is_grad_enabled
_is_nested = operator.attrgetter("is_nested")


def _torch_device(device: Device) -> torch.device:
    return (
        torch.device(device.kind) if device.kind in _NO_GPU else torch.device("cuda", device.number)
    )


@functools.lru_cache(CACHE_SIZE)
def _spec(
    dtype: torch.dtype,
    device: torch.device,
    shape: Shape,
    strides: Shape,
    conjugated: bool,
    negated: bool,
) -> Spec | str:
    """A tensor's spec, or what is wrong with it."""
    ours = _OURS.get(dtype)
    if ours is None:
        return f"has dtype {dtype}, which is not supported; use one of {', '.join(_NAMED)}"
    if device.type not in ("cuda", *_NO_GPU):
        return f"is on the {device.type} device; move it to cpu or cuda"
    place = _NO_GPU.get(device.type) or Device("hip" if torch.version.hip else "cuda", device.index)
    encoding = Encoding(ours, conjugated=conjugated, negated=negated)
    return Spec(TORCH, place, encoding, tuple(shape), tuple(s * ours.itemsize for s in strides))


class Torch(Adapter):
    name = "PyTorch"
    scanned_scalar_shape = ()

    def __init__(self) -> None:
        self.ops = TorchArrayOps(self)

    def dialect(self) -> Dialect:
        return dialect(self.to_dtype, self.default_float())

    def describe(self, array: Array, name: str) -> Spec:
        if array.layout is not torch.strided or array.is_nested:
            kind = "nested" if array.is_nested else str(array.layout).removeprefix("torch.")
            raise TypeError(f"{name} is a {kind} tensor; pass a dense one")
        if type(array).__torch_dispatch__ is not _PLAIN_DISPATCH:
            raise TypeError(
                f"{name} is a {type(array).__name__}, which is not plain memory; "
                "pass an ordinary tensor"
            )
        spec = _spec(
            array.dtype, array.device, array.shape, array.stride(), array.is_conj(), array.is_neg()
        )
        if isinstance(spec, str):
            raise TypeError(f"{name} {spec}")
        return spec

    def key(self, array: Array) -> Hashable:
        if _is_wrapped(array) or _is_transforming() or forward_ad._current_level >= 0:
            return None
        if type(array) not in _PLAIN_TYPES or array.is_nested or array.layout is not _STRIDED:
            return super().key(array)
        # What `describe` reads, without its own lookup.
        return (
            array.dtype,
            array.device,
            array.shape,
            array.stride(),
            array.is_conj(),
            array.is_neg(),
            array.requires_grad and _is_grad_enabled(),
        )

    def address(self, array: Array) -> int:
        try:
            address: int = array.data_ptr()
        except RuntimeError:
            address = 0
        if not address and array.numel() and not array.is_meta:
            raise TypeError(
                "a tensor has no memory behind it, as happens with is_grads_batched and "
                "after its storage is freed; pass an ordinary tensor, or use torch.func"
            )
        return address

    def spans(self, arrays: Sequence[Any]) -> tuple[list[Spans], list[Array]] | None:
        # Every loop here runs in C: a model has hundreds of gradients, and each step checks them.
        if not _PLAIN_TYPES.issuperset(map(type, arrays)) or any(map(_is_nested, arrays)):
            return None
        groups: Any = torch._C._group_tensors_by_device_and_dtype([list(arrays)], False)
        if len({device for device, _ in groups}) > 1 or any(t not in _OURS for _, t in groups):
            return None
        spans: list[Spans] = []
        others: list[Array] = []
        for (_, dtype), ((tensors,), _) in groups.items():
            try:
                addresses = list(map(torch.Tensor.data_ptr, tensors))
            except RuntimeError:  # a sparse tensor, or a transform's stand-in
                return None
            counts = list(map(torch.Tensor.numel, tensors))
            contiguous = list(map(torch.Tensor.is_contiguous, tensors))
            if not (all(contiguous) and all(addresses) and all(counts)):
                plain = list(map(all, zip(contiguous, addresses, counts, strict=True)))
                others += compress(tensors, map(operator.not_, plain))
                addresses, counts = list(compress(addresses, plain)), list(compress(counts, plain))
            spans.append(Spans(Encoding(_OURS[dtype]), addresses, counts))
        return spans, others

    def allocator(
        self, shape: Shape, order: Sequence[int], dtype: DType, device: Device
    ) -> Callable[[], Array]:
        layout = tuple(shape), dense_strides(shape, order, 1)
        type = getattr(torch, dtype.name)
        if device == CPU:
            on_host = functools.partial(_guards._empty_strided_cpu, *layout, type)
            return on_huge_pages(on_host, self.address, math.prod(shape) * dtype.itemsize)
        anywhere = functools.partial(
            torch.empty_strided, *layout, dtype=type, device=_torch_device(device)
        )
        if device == META:
            return anywhere
        on_current = functools.partial(_guards._empty_strided_cuda, *layout, type)
        current, number = torch._C._cuda_getDevice, device.number
        return lambda: on_current() if current() == number else anywhere()

    def with_scratch(self, run: Run, size: int, device: Device) -> Run:
        """Bare memory costs the host less than a tensor does."""
        anywhere = super().with_scratch(run, size, device)
        if device.kind in _NO_GPU:
            return anywhere
        allocate = torch._C._cuda_cudaCachingAllocator_raw_alloc
        free = torch._C._cuda_cudaCachingAllocator_raw_delete
        current, number = torch._C._cuda_getDevice, device.number

        def run_with_scratch(words: Sequence[int], stream: int) -> None:
            if current() != number:
                return anywhere(words, stream)
            scratch = allocate(size, stream)
            try:
                run([*words, scratch], stream)
            finally:
                free(scratch)

        return run_with_scratch

    def stream(self, device: Device) -> int:
        return 0 if device.kind in _NO_GPU else torch._C._cuda_getCurrentRawStream(device.number)

    def to_dtype(self, dtype: Any) -> DType | None:
        if isinstance(dtype, torch.dtype):
            return _OURS.get(dtype)
        if isinstance(dtype, str | type):
            return _NAMED.get(dtype if isinstance(dtype, str) else _PYTHON_TYPES.get(dtype, ""))
        return None

    def default_float(self) -> DType:
        return _OURS[torch.get_default_dtype()]

    def integer_sum_type(self, dtype: DType) -> DType:
        return INT64

    def promote(self, a: Spec, b: Spec) -> DType | None:
        models = [
            torch.empty(spec.shape, dtype=getattr(torch, spec.dtype.name), device="meta")
            for spec in (a, b)
        ]
        try:
            return _OURS.get(torch.result_type(models[0], models[1]))
        except RuntimeError:
            return None

    def from_host(self, values: npt.NDArray[Any], device: Device, *, exact: bool) -> Array:
        # PyTorch takes neither ints beyond int64 nor NumPy's `ulonglong`, which holds them.
        if values.dtype == "uint64":
            values, exact = values.view("uint64"), True
        if values.dtype.type.__name__ == "bfloat16":
            return self.from_host(values.astype("float32"), device, exact=True).bfloat16()
        if not exact and values.dtype.kind == "f" and self.default_float() is FLOAT32:
            values, exact = converted(values, numpy_dtype(FLOAT32)), True
        return torch.tensor(values if exact else values.tolist(), device=_torch_device(device))

    def as_numpy(self, array: Array) -> npt.NDArray[Any]:
        wide = array.float() if array.dtype is torch.bfloat16 else array
        values: npt.NDArray[Any] = wide.numpy(force=True)
        return values

    def why_immutable(self, array: Array) -> str | None:
        if array.is_inference() and not torch.is_inference_mode_enabled():
            return "an inference tensor, outside inference mode"
        return None

    def mark_written(self, array: Array) -> None:
        torch.autograd.graph.increment_version(array)


ADAPTER = TORCH = Torch()
