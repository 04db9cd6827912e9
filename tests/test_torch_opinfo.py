"""Results and gradients are PyTorch's, on the sample inputs that PyTorch tests itself with."""

import math

import pytest
import torch

import scanforge as sf

pytest.importorskip("expecttest", reason="PyTorch's sample inputs need it")

SCANS = ["cumsum", "logcumsumexp", "cumprod", "cummax", "cummin"]
OTHERS = ["isnan", "isinf", "isfinite", "nextafter"]
TYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"


def our_call(name, x, *args, **options):
    if name in ("cummax", "cummin"):
        options["return_indices"] = True
    return getattr(sf, name)(x, *args, **options)


def as_tuple(results):
    return tuple(results) if isinstance(results, tuple) else (results,)


def assert_near(name, ours, theirs):
    if name == "logcumsumexp" and ours.is_complex():  # the phases agree modulo whole turns
        turns = ((ours - theirs).imag / math.tau).round().nan_to_num(0, 0, 0)
        ours = torch.complex(ours.real, ours.imag - math.tau * turns)
    exact = {} if name in SCANS[:3] else {"rtol": 0, "atol": 0}
    torch.testing.assert_close(ours, theirs, equal_nan=True, **exact)


@pytest.mark.parametrize(
    "dtype",
    [pytest.param(t, marks=[] if t == "float32" else pytest.mark.slow) for t in TYPES.split()],
)
@pytest.mark.parametrize("name", SCANS + OTHERS)
def test_pytorchs_own_samples(torch_target, name, dtype):
    # The import takes seconds, which a run without these tests should not pay.
    from torch.testing._internal.common_methods_invocations import op_db

    (info,) = (info for info in op_db if info.full_name == name)
    device, dtype = torch_target.device, getattr(torch, dtype)
    if dtype not in info.supported_dtypes(device):
        pytest.skip("PyTorch lacks this type")
    differentiates = name in SCANS and dtype in info.supported_backward_dtypes(device)
    differentiates &= dtype.itemsize > 2 and (dtype.is_floating_point or dtype.is_complex)
    samples = list(info.sample_inputs(device, dtype, requires_grad=differentiates))
    assert samples
    for sample in samples:
        x, arguments = sample.input, (sample.input, *sample.args)
        ours = as_tuple(our_call(name, *arguments, **sample.kwargs))
        theirs = as_tuple(info.op(*arguments, **sample.kwargs))
        for pair in zip(ours, theirs, strict=True):
            assert_near(name, *pair)
        if differentiates:
            # In float32, PyTorch's own gradient of logcumsumexp is off by 6e-5 on one sample.
            wide = x.to(torch.promote_types(dtype, torch.float64))
            exact = as_tuple(info.op(wide, *sample.args, **sample.kwargs))
            ours, theirs = (
                torch.autograd.grad(y[0], x, torch.ones_like(y[0])) for y in (ours, exact)
            )
            torch.testing.assert_close(ours, theirs)
