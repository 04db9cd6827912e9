"""Derivatives worked by hand: at zeros, ties, inf and NaN, and with unusual arguments."""

from functools import partial
from math import inf, nan

import numpy as np
import pytest
import torch
from inputs import operands_for
from reference import FAMILY, assert_close, assert_equal, assert_identical
from targets import cpu_only, emulated

import scanforge as sf


def floats(*values):
    return np.array(values, "float32")


def gradients(target, scan, operands, cotangent=None, **options):
    leaves = list(map(target.variable, operands))
    y = getattr(sf, scan)(*leaves, **options)
    cotangent = torch.ones_like(y) if cotangent is None else target.array(cotangent)
    return [target.numpy(each) for each in torch.autograd.grad(y, leaves, cotangent)]


@pytest.mark.parametrize(
    ("scan", "x", "expected"),
    [
        emulated("cumprod", [2, 0, 3, 0, 5], [1, 8, 0, 0, 0]),
        ("cumprod", [0, 2, 3, 4, 5], [153, 0, 0, 0, 0]),
        ("cumprod", [2.0**-100, 2.0**-100, 1, 1, 1], [1, 2.0**-98, 0, 0, 0]),
        emulated("cummax", [2, 2, 1, 5], [1, 2, 0, 1]),
        ("cummax", [-inf, -inf, inf, 0], [1, 1, 2, 0]),
        cpu_only("cummin", [4, nan, -1, nan, -7], [1, 2, 0, 2, 0]),
    ],
    ids=str,
)
def test_the_gradient_of_the_sum(torch_target, scan, x, expected):
    assert torch_target.gradient(getattr(sf, scan), floats(*x)).tolist() == expected


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("scan", "x", "expected"),
    [("cumprod", [2, 0, 3, 0], [1, 20, 60, 0]), ("cummax", [2, 2, 1, 5], [1, 10, 10, 1000])],
    ids=str,
)
def test_the_tangent(torch_target, scan, x, expected):
    tangent = torch_target.tangent(getattr(sf, scan), floats(*x), floats(1, 10, 100, 1000))
    assert tangent.tolist() == expected


@pytest.mark.cpu_only
def test_a_zero_gate_gets_its_true_gradient(torch_target):
    a, b = gradients(torch_target, "linear_recurrence", [floats(7, 0, 2), floats(3, 5, 1)])
    assert (a.tolist(), b.tolist()) == ([0, 9, 5], [1, 3, 1])


@pytest.mark.cpu_only
def test_a_log_gate_of_minus_infinity_gets_gradient_zero(torch_target):
    operands = floats(0, -inf, 0), floats(3, 5, 1)
    a, b = gradients(torch_target, "linear_recurrence", operands, log_a=True)
    assert (a.tolist(), b.tolist()) == ([0, 0, 5], [1, 2, 1])


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("scan", "operands", "expected"),
    [
        ("cumprod", [[2, 3, 1e38, 1e38, 1]], [[4, 2, 0, 0, 0]]),
        ("cumprod", [[2, 3, inf, 2, 1]], [[4, 2, 0, 0, 0]]),
        (
            "linear_recurrence",
            [[1, 3, 1, 2, 2], [2, 1, inf, 1, 1]],
            [[0, 2, 0, 0, 0], [4, 1, 0, 0, 0]],
        ),
        (
            "linear_recurrence",
            [[1, 3, inf, 2, 2], [2, 1, 1, 1, 1]],
            [[0, 2, 0, 0, 0], [4, 1, 0, 0, 0]],
        ),
        ("cummax", [[2, 3, inf, 2, 1]], [[1, 1, 0, 0, 0]]),
    ],
    ids=str,
)
def test_unused_infinite_outputs_spoil_no_gradient(torch_target, scan, operands, expected):
    result = gradients(torch_target, scan, floats(*operands), floats(1, 1, 0, 0, 0))
    assert_equal(np.stack(result), expected)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("scan", "operands", "options"),
    [
        ("cumprod", [[2, 3, inf, 5, 0]], {}),
        ("linear_recurrence", [[2, 3, 1e30, 1e30, 2], [1, 2, 1, 1, 1]], {}),
        ("linear_recurrence", [[0, 0, 1000, 0, 0], [1, 2, 1, inf, 1]], {"log_a": True}),
    ],
    ids=["cumprod", "gates", "log_a"],
)
def test_unused_infinite_outputs_spoil_no_second_derivative(torch_target, scan, operands, options):
    def loop(a, b=None):
        a = a.exp() if options else a
        return torch.stack([a[0], a[0] * a[1]] if b is None else [b[0], a[1] * b[0] + b[1]])

    def hessian(function, leaves):
        blocks = torch.autograd.functional.hessian(lambda *x: function(*x).square().sum(), leaves)
        return np.array([[torch_target.numpy(block) for block in row] for row in blocks])

    leaves = tuple(map(torch_target.variable, floats(*operands)))
    result = hessian(lambda *x: getattr(sf, scan)(*x, **options)[:2], leaves)
    expected = np.zeros_like(result)
    expected[..., :2, :2] = hessian(loop, tuple(leaf[:2] for leaf in leaves))
    assert_equal(result, expected)


@pytest.mark.cpu_only
@pytest.mark.parametrize("scan", FAMILY)
def test_a_skipped_nan_gets_gradient_zero_and_spoils_no_other(torch_target, scan):
    where = np.array([False, True, False, True, True, False])
    operands = operands_for(scan, 6)
    spoiled = [np.where(where, operand, nan) for operand in operands]
    cotangent = floats(0, 1, 2, 3, 4, 5)
    results = [
        np.stack(gradients(torch_target, scan, each, cotangent, where=where.tolist()))
        for each in (spoiled, operands)
    ]
    assert_equal(*results)
    assert_equal(results[0][:, ~where], np.zeros((len(operands), 3)))
    assert np.isfinite(results[0]).all()
    assert results[0].any()


@pytest.mark.cpu_only
@pytest.mark.parametrize("scan", ["logcumsumexp", "cumprod", "linear_recurrence"])
def test_a_skipped_nan_spoils_no_tangent(torch_target, scan):
    where = [True, False, True]

    def tangent(filler):
        def function(x):
            return getattr(sf, scan)(*[x] * len(operands_for(scan, 3)), where=where)

        return torch_target.tangent(function, floats(2, filler, 3), floats(1, filler, 1))

    assert np.isfinite(tangent(nan)).all()
    assert_equal(tangent(nan), tangent(5))


@pytest.mark.cpu_only
@pytest.mark.parametrize("scan", ["logcumsumexp", "cumprod", "cummax", "linear_recurrence"])
def test_nan_never_crosses_a_boundary_on_the_way_back(torch_target, scan):
    clean = np.array([True, True, False, False, True, True])
    operands, segments = operands_for(scan, 6), [0, 0, 1, 1, 2, 2]
    *spoiled, cotangent = (np.where(clean, x, nan) for x in (*operands, np.ones(6, "float32")))
    result = np.stack(gradients(torch_target, scan, spoiled, cotangent, segments=segments))
    expected = np.stack(gradients(torch_target, scan, operands, segments=segments))
    assert_equal(result[:, clean], expected[:, clean])


@pytest.mark.cpu_only
def test_initial_gets_the_gradient_while_it_is_the_extreme(torch_target):
    x = torch_target.array(floats(1, 2, 3, 4))
    assert torch_target.gradient(lambda s: sf.cummax(x, initial=s), floats(3)[0, ...]) == 2


@pytest.mark.cpu_only
def test_either_operand_alone_may_need_a_gradient_and_the_other_may_be_a_scalar(torch_target):
    x = floats(2, 3, 5)
    assert torch_target.gradient(partial(sf.linear_recurrence, 2.0), x).tolist() == [7, 3, 1]
    assert torch_target.gradient(lambda a: sf.linear_recurrence(a, 1.0), x).tolist() == [0, 6, 4]


@pytest.mark.cpu_only
def test_only_the_final_value_may_be_used(torch_target):
    def final(x):
        return sf.cumprod(x, return_final=True)[1]

    assert torch_target.gradient(final, floats(2, 0, 5)).tolist() == [0, 10, 0]


def test_gradients_under_bfloat16_have_their_own_types_and_unrounded_gates(torch_target):
    operands = np.array(0.999, "float32"), np.ones(3000, "bfloat16")
    a, b = gradients(torch_target, "linear_recurrence", operands, dtype="bfloat16")
    gate, left = float(operands[0]), np.arange(3000, 0, -1)
    on_b = (1 - gate**left) / (1 - gate)
    assert (a.dtype, b.dtype) == ("float32", "bfloat16")
    assert_close(b, on_b, eps=1)
    assert a == pytest.approx(on_b[1:] @ on_b[:0:-1], rel=2**-8)


@pytest.mark.cpu_only
@pytest.mark.parametrize("scan", ["cumprod", "cummax", "linear_recurrence"])
@pytest.mark.parametrize("shape", [(), (0,)], ids=["0d", "empty"])
def test_0d_and_empty_inputs_have_gradients(torch_target, scan, shape):
    result = gradients(torch_target, scan, operands_for(scan, shape), axis=0)
    assert_identical(result[-1], np.ones(shape, "float32"))


@pytest.mark.cpu_only
@pytest.mark.parametrize("option", ["where", "segments"])
def test_an_empty_list_as_an_option_leaves_a_gradient(torch_target, option):
    assert gradients(torch_target, "cumprod", [floats()], **{option: []})[0].shape == (0,)


@pytest.mark.cpu_only
@pytest.mark.parametrize("changed", ["a", "where", "segments", "offsets", "host offsets", "result"])
def test_a_change_before_the_backward_pass_is_an_error_or_harmless(torch_target, changed):
    arrays = {
        "a": torch_target.variable(floats(2, 3, 5)) * 1,
        "where": torch_target.array(np.ones(3, bool)),
        "segments": torch_target.array(np.array([0, 1, 1])),
        "offsets": torch_target.array(np.array([0, 1, 3])),
        "host offsets": np.array([0, 1, 3]),
    }
    cut = changed if "offsets" in changed else "segments"
    options = {"where": arrays["where"], cut.split()[-1]: arrays[cut]}
    b = torch_target.variable(floats(1, 10, 100))
    arrays["result"] = sf.linear_recurrence(arrays["a"], b, **options)
    loss = arrays["result"].sum()
    with torch.no_grad():
        arrays[changed][2 if changed == "a" else 1] = 0
    try:
        on_a, on_b = torch.autograd.grad(loss, [arrays["a"], b])
    except RuntimeError as error:
        assert "inplace" in str(error)
    else:
        assert (on_a.tolist(), on_b.tolist()) == ([0, 0, 10], [1, 6, 1])


@pytest.mark.cpu_only
def test_indices_have_no_gradient(torch_target):
    values, indices = sf.cummax(torch_target.variable(floats(1, 2)), return_indices=True)
    assert (values.requires_grad, indices.requires_grad) == (True, False)
