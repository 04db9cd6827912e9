"""As much of CuPy as its adapter uses, in host memory. Import it only in a fresh interpreter."""

import contextlib
import sys
from types import SimpleNamespace

import numpy as np


def _wrapped(x):
    return ndarray.of(x) if isinstance(x, np.ndarray | np.generic) else x


def _bare(x):
    if isinstance(x, list | tuple):
        return type(x)(map(_bare, x))
    # As in compiled code, which never asks an object for its `__class__`.
    return x.host if issubclass(type(x), ndarray) else x


def _forwarded(function):
    return lambda *args, **kwargs: _wrapped(function(*_bare(args), **kwargs))


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    """Like CuPy's, it is no NumPy array, and does not silently become one."""

    device = contextlib.nullcontext()

    def __init__(self, shape, dtype):
        self.host = np.empty(shape, dtype)

    @classmethod
    def of(cls, values):
        array = cls.__new__(cls)
        array.host = np.asarray(values)
        return array

    @property
    def data(self):
        return SimpleNamespace(ptr=self.host.ctypes.data, device_id=0)

    def get(self):
        return self.host.copy()

    def __array__(self, *_, **__):
        raise TypeError("a CuPy array becomes NumPy's only through get()")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        if any(hasattr(x, "__array_ufunc__") and type(x) is not ndarray for x in inputs):
            return NotImplemented
        return _forwarded(getattr(ufunc, method))(*inputs, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        return _forwarded(function)(*args, **kwargs) if set(types) == {ndarray} else NotImplemented

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self.host, name)
        return _forwarded(found) if callable(found) else _wrapped(found)

    def __getitem__(self, index):
        return _wrapped(self.host[_bare(index)])

    def __setitem__(self, index, values):
        self.host[_bare(index)] = _bare(values)


asarray, copy, where, zeros = map(_forwarded, (np.array, np.copy, np.where, np.zeros))
cuda = SimpleNamespace(
    runtime=SimpleNamespace(is_hip=False, getDevice=lambda: 0),
    Device=contextlib.nullcontext,
    get_current_stream=lambda number: SimpleNamespace(ptr=0),
)
sys.modules["cupy"] = sys.modules[__name__]
