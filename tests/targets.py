"""Where a test runs. Tests are written in NumPy; a target carries their arrays there and back."""

import numpy as np
import plain_loop
import pytest
import reference

import scanforge as sf

try:
    import torch
    from torch.autograd import forward_ad
except ModuleNotFoundError:  # as under tools/emulate.sh, which leaves NumPy's share of the tests
    torch = None

# Tests that do not care about size share these shapes, and so their compiled kernels.
LENGTH = 37
ROWS = (3, LENGTH)  # scanned along axis 1
COLUMNS = (LENGTH, 5)  # scanned along axis 0
LONG = 300_007  # a line of many blocks on either back end
# A shape and an axis for each route through the kernels.
ROUTES = {
    "rows": (ROWS, 1),
    "columns": (COLUMNS, 0),
    "long rows": ((2, LONG), 1),
    "long columns": ((LONG // 3, 5), 0),
}

_ALIGNMENT = 16


def emulated(*values):
    """A parameter set that also runs the GPU kernels on the host."""
    return pytest.param(*values, marks=pytest.mark.emulated)


def cpu_only(*values):
    """A parameter set that does not run on CUDA."""
    return pytest.param(*values, marks=pytest.mark.cpu_only)


def describe(parameter):
    """Test ids for dictionaries of options and for shapes."""
    if isinstance(parameter, dict):
        return "+".join(parameter) or "plain"
    if isinstance(parameter, tuple):
        return "x".join(map(str, parameter)) or "0d"
    return None


def _replica(values):
    """A buffer that holds `values` with the same strides and alignment, and their offset in it.

    The gaps between the elements are garbage, so that reading one shows.
    """
    spans = [max(n - 1, 0) * step for n, step in zip(values.shape, values.strides, strict=True)]
    before = -sum(span for span in spans if span < 0)
    offset = before + (values.ctypes.data - before) % _ALIGNMENT
    size = offset + sum(span for span in spans if span > 0) + values.itemsize
    buffer = reference.garbage(size + -size % _ALIGNMENT, np.uint8)
    np.ndarray(values.shape, values.dtype, buffer, offset, values.strides)[...] = values
    return buffer, offset


class Target:
    """An array library on a device."""

    name: str
    # Whether arrays can be written to, and whether they have a memory order of their own.
    is_mutable = has_strides = True

    @property
    def follows_numpy(self):
        """Rather than PyTorch, in how types widen."""
        return self.name.partition("-")[0] in ("numpy", "jax", "cupy")

    def scanned_scalar_shape(self, axis=None):
        return (1,) if self.follows_numpy or (self.name == "paddle" and axis is None) else ()

    def promoted(self, a, b, in_numpy, in_torch):
        """The common type of two arrays of the types `a` and `b`."""
        return in_numpy if self.follows_numpy else in_torch

    def array(self, values, *, writable=False):
        """A copy of a NumPy array in this library, with the same strides and alignment."""
        raise NotImplementedError

    def numpy(self, array):
        """An array as NumPy. Fails unless it belongs to this library and device."""
        raise NotImplementedError

    def dtype(self, name):
        raise NotImplementedError

    def strides(self, array):
        """In elements."""
        raise NotImplementedError

    def garbage(self, shape, dtype):
        """An array for `out`, in which an unwritten element shows."""
        return self.array(reference.garbage(shape, dtype), writable=True)

    def run(self, function, *args, **options):
        """Calls `function` here, with NumPy arrays in and out. Fails if it changes an input."""
        inputs = []

        def carried(value):
            if not isinstance(value, np.ndarray):
                return value
            inputs.append((self.array(value), value))
            return inputs[-1][0]

        result = function(*map(carried, args), **{k: carried(v) for k, v in options.items()})
        for array, values in inputs:
            assert self.numpy(array).tobytes() == values.tobytes(), "an input was written to"
        return tuple(map(self.numpy, result)) if isinstance(result, tuple) else self.numpy(result)

    def check_scan(self, scan, x, axis=None, **options):
        """Runs the scan named `scan`, holds it to its error bound and returns its result."""
        result = self.run(getattr(sf, scan), x, axis, **options)
        reference.assert_scan(scan, result, x, axis, **options)
        return result

    def check(self, scan, *operands, exactly=False, **options):
        """The same for any scan of the family with any options, against the plain loop."""
        result = self.run(getattr(sf, scan), *operands, **options)
        plain_loop.assert_follows(scan, result, *operands, exactly=exactly, **options)
        return result

    def scan_line(self, scan, line, arrangement):
        """The scan of a short line, by the route through the kernels that `arrangement` names.

        "row" or "column"; "reversed" for the mirror image, scanned from its end; "spread" to put
        so many identities between the elements that each lies in a block of its own. The line
        of a recurrence is a pair.
        """
        lines = line if isinstance(line, tuple) else (line,)
        fillers = (1, 0) if scan == "linear_recurrence" else (reference.IDENTITY[scan],)
        length, count = LONG if "spread" in arrangement else LENGTH, len(lines[0])
        places = np.arange(count) * (length // count if "spread" in arrangement else 1)
        axis, reverse = int("row" in arrangement), "reversed" in arrangement
        if reverse:
            places = length - 1 - places
        shape = (ROWS[0], length) if axis else (length, COLUMNS[1])
        operands = [np.full(shape, filler, lines[0].dtype) for filler in fillers]
        for operand, values in zip(operands, lines, strict=True):
            np.moveaxis(operand, axis, 0)[places, 1] = values
        result = self.run(getattr(sf, scan), *operands, axis, reverse=reverse)
        return np.moveaxis(result, axis, 0)[places, 1]


class NumPyTarget(Target):
    name = "numpy"

    def array(self, values, *, writable=False):
        buffer, offset = _replica(values)
        array = np.ndarray(values.shape, values.dtype, buffer, offset, values.strides)
        array.flags.writeable = writable
        return array

    def numpy(self, array):
        assert isinstance(array, np.ndarray)
        return array

    def dtype(self, name):
        return np.dtype(name)

    def strides(self, array):
        return tuple(stride // array.itemsize for stride in array.strides)


class TorchTarget(Target):
    """Data moves as plain integers, since PyTorch has few operations on some of the types."""

    def __init__(self, name):
        self.name = name
        self.device = "cuda" if name == "cuda" else "cpu"

    def array(self, values, *, writable=False):
        buffer, offset = _replica(values)
        flat = torch.from_numpy(buffer).to(self.device).view(self.dtype(values.dtype.name))
        strides = [stride // values.itemsize for stride in values.strides]
        return flat.as_strided(values.shape, strides, offset // values.itemsize).detach()

    def variable(self, values):
        """A leaf that records its gradient."""
        return self.array(values).clone().requires_grad_()

    def gradient(self, function, x, cotangent=None):
        """By reverse mode, of the sum of the results unless a cotangent is given."""
        leaf = self.variable(x)
        y = function(leaf)
        cotangent = torch.ones_like(y) if cotangent is None else self.array(cotangent)
        return self.numpy(torch.autograd.grad(y, leaf, cotangent)[0])

    def tangent(self, function, x, direction):
        """By forward mode."""
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(self.array(x).clone(), self.array(direction).clone())
            return self.numpy(forward_ad.unpack_dual(function(dual)).tangent)

    def numpy(self, array):
        assert isinstance(array, torch.Tensor)
        assert array.device.type == self.device
        plain = array.detach().resolve_conj().resolve_neg()
        if not plain.is_complex() or plain.dtype is torch.complex32:
            plain = plain.view(self.dtype(f"int{8 * plain.element_size()}"))
        return plain.cpu().numpy().view(str(array.dtype).removeprefix("torch."))

    def dtype(self, name):
        return getattr(torch, name)

    def strides(self, array):
        return array.stride()
