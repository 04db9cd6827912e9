"""Derivatives in PyTorch, against finite differences and against autograd of the definition."""

from functools import partial

import numpy as np
import pytest
import torch
from reference import SCANS, assert_close, assert_identical, running_sum, sample
from targets import COLUMNS, LENGTH, LONG, ROWS, cpu_only, describe, emulated

import scanforge as sf

EVERYTHING = {"reverse": True, "include_initial": True, "initial": (2,), "return_final": True}

# The value of "initial" is its shape.
CHECKED = [
    ("float64", 1, {}),
    cpu_only("float64", 0, {"reverse": True, "exclusive": True}),
    ("float64", 1, EVERYTHING),
    cpu_only("float64", None, {"exclusive": True, "initial": (), "return_final": True}),
    cpu_only("complex128", 1, {"reverse": True}),
    ("complex128", 1, {"exclusive": True, "initial": (1,), "return_final": True}),
    cpu_only("float64", 1, {"dtype": "complex128", "include_initial": True}),
]


def differentiable_call(target, scan, dtype, axis, options):
    """A function with finite results only, and its arguments."""
    options = dict(options)
    arguments = [target.variable(sample((2, 3), dtype))]
    if "initial" in options:
        arguments.append(target.variable(sample(options.pop("initial"), dtype, seed=1)))

    def function(x, initial=None):
        result = getattr(sf, scan)(x, axis, initial=initial, **options)
        if initial is None and options.keys() & {"exclusive", "include_initial"}:
            start = 0 if options.get("reverse") else 1
            return result.narrow(axis, start, result.shape[axis] - 1)
        return result

    return function, arguments


@pytest.mark.parametrize("scan", SCANS)
@pytest.mark.parametrize(("dtype", "axis", "options"), CHECKED, ids=describe)
def test_first_derivatives_in_both_modes(torch_target, scan, dtype, axis, options):
    function, arguments = differentiable_call(torch_target, scan, dtype, axis, options)
    assert torch.autograd.gradcheck(function, arguments, check_forward_ad=True)


@pytest.mark.parametrize("scan", SCANS)
@pytest.mark.parametrize(("dtype", "axis", "options"), CHECKED, ids=describe)
def test_second_derivatives_in_both_modes(torch_target, scan, dtype, axis, options):
    function, arguments = differentiable_call(torch_target, scan, dtype, axis, options)
    torch.manual_seed(0)
    assert torch.autograd.gradgradcheck(
        function, arguments, check_fwd_over_rev=True, fast_mode=True
    )


def test_third_derivatives(torch_target):
    def gradient(x):
        return torch.autograd.grad(sf.logcumsumexp(x, 1).square().sum(), x, create_graph=True)

    torch.manual_seed(0)
    x = torch_target.variable(sample((2, 3), "float64"))
    assert torch.autograd.gradgradcheck(gradient, [x], fast_mode=True)


def by_definition(scan, x, axis, *, reverse=False, exclusive=False, initial=None):
    """As a product with a triangular matrix, which autograd differentiates by itself."""
    terms = x.movedim(axis, -1)
    ones = torch.ones(terms.shape[-1], terms.shape[-1], dtype=x.dtype)
    covers = ones.tril(-exclusive) if reverse else ones.triu(+exclusive)
    if scan == "cumsum":
        return (terms @ covers + (initial or 0)).movedim(-1, axis)
    start = 0 if initial is None else np.exp(initial)
    return (terms.exp() @ covers + start).log().movedim(-1, axis)


def assert_near(actual, expected, eps):
    """Relative to the largest element, since the terms of a derivative cancel."""
    expected = np.asarray(expected)
    tolerance = eps * np.finfo(actual.dtype).eps * np.abs(expected).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


@pytest.mark.emulated
@pytest.mark.parametrize("scan", SCANS)
@pytest.mark.parametrize(
    ("dtype", "shape", "axis", "options"),
    [
        ("float32", ROWS, 1, {}),
        ("float32", COLUMNS, 0, {"reverse": True, "exclusive": True, "initial": 0.5}),
        ("complex64", ROWS, 1, {"reverse": True}),
    ],
    ids=describe,
)
def test_single_precision_derivatives_equal_those_of_the_definition(
    torch_target, scan, dtype, shape, axis, options
):
    x, v = sample(shape, dtype) / 2, sample(shape, dtype, seed=1)
    function = partial(getattr(sf, scan), axis=axis, **options)
    definition = partial(by_definition, scan, axis=axis, **options)
    wide = [torch.from_numpy(array.astype(np.promote_types(dtype, "float64"))) for array in (x, v)]
    _, gradient = torch.autograd.functional.vjp(definition, *wide)
    _, tangent = torch.autograd.functional.jvp(definition, *wide)
    assert_near(torch_target.gradient(function, x, v), gradient, eps=32)
    assert_near(torch_target.tangent(function, x, v), tangent, eps=32)


def exact_derivatives(scan, x, v):
    """The gradient and the tangent along axis 0, for an x whose exponential does not overflow."""
    x, v = x.astype("float64"), v.astype("float64")
    if scan == "cumsum":
        return running_sum(v[::-1])[::-1], running_sum(v)
    weights = np.exp(x)
    totals = running_sum(weights)
    return weights * running_sum((v / totals)[::-1])[::-1], running_sum(weights * v) / totals


@pytest.mark.parametrize("scan", [cpu_only("cumsum"), "logcumsumexp"])
@pytest.mark.parametrize("shape", [(3001,), (LONG,), (LONG, 5)], ids=describe)
def test_derivatives_stay_accurate_on_long_lines(torch_target, scan, shape):
    x, v = sample(shape), 1 + np.abs(sample(shape, seed=1))
    gradient, tangent = exact_derivatives(scan, x, v)
    function = partial(getattr(sf, scan), axis=0)
    assert_close(torch_target.gradient(function, x, v), gradient, eps=64)
    assert_close(torch_target.tangent(function, x, v), tangent, eps=64)


@pytest.mark.parametrize(
    ("scan", "dtype"), [cpu_only("cumsum", "float16"), ("logcumsumexp", "bfloat16")]
)
def test_16_bit_derivatives_are_rounded_once(torch_target, scan, dtype):
    x, v = sample(3001, dtype), np.ones(3001, dtype)
    gradient, tangent = exact_derivatives(scan, x, v)
    assert_close(torch_target.gradient(getattr(sf, scan), x, v), gradient, eps=1)
    assert_close(torch_target.tangent(getattr(sf, scan), x, v), tangent, eps=1)


@pytest.mark.cpu_only
@pytest.mark.parametrize("scan", SCANS)
def test_under_dtype_the_gradient_has_the_type_of_the_input(torch_target, scan):
    x = sample(LENGTH, "bfloat16")
    gradient = torch_target.gradient(partial(getattr(sf, scan), dtype="float32"), x)
    assert gradient.dtype == x.dtype
    assert_close(gradient, exact_derivatives(scan, x, np.ones_like(x))[0], eps=1)


@pytest.mark.cpu_only
@pytest.mark.parametrize("scan", SCANS)
def test_the_gradient_of_a_flattened_permuted_input(torch_target, scan):
    x = sample((5, 7), "float64")
    leaf = torch_target.variable(x)
    getattr(sf, scan)(leaf.T).sum().backward()
    expected, _ = exact_derivatives(scan, x.T.reshape(-1), np.ones(x.size))
    assert_close(torch_target.numpy(leaf.grad), expected.reshape(7, 5).T, eps=64)


@pytest.mark.cpu_only
@pytest.mark.parametrize("scan", SCANS)
def test_the_gradient_flows_through_a_streamed_state(torch_target, scan):
    def streamed(x):
        head, state = getattr(sf, scan)(x[:LENGTH], return_final=True)
        return torch.cat([head, getattr(sf, scan)(x[LENGTH:], initial=state)])

    x = sample(2 * LENGTH)
    expected, _ = exact_derivatives(scan, x, np.ones_like(x))
    assert_close(torch_target.gradient(streamed, x), expected, eps=64)


@pytest.mark.cpu_only
@pytest.mark.parametrize("scan", SCANS)
def test_initial_alone_may_need_a_gradient(torch_target, scan):
    x = torch_target.array(sample((2, 3), "float64"))
    initial = torch_target.variable(sample(2, "float64"))

    def function(initial):
        return getattr(sf, scan)(x, 1, **EVERYTHING | {"initial": initial})

    assert torch.autograd.gradcheck(function, [initial], check_forward_ad=True)


@pytest.mark.cpu_only
@pytest.mark.parametrize("scan", SCANS)
def test_an_empty_line_passes_the_gradient_from_final_to_initial(torch_target, scan):
    x, initial = torch_target.variable(sample((3, 0))), torch_target.variable(sample(3))
    _, final = getattr(sf, scan)(x, 1, initial=initial, return_final=True)
    final.sum().backward()
    assert initial.grad.tolist() == [1, 1, 1]


@pytest.mark.cpu_only
@pytest.mark.parametrize("scan", SCANS)
@pytest.mark.parametrize("shape", [(), (0,)], ids=describe)
def test_0d_and_empty_inputs_have_gradients(torch_target, scan, shape):
    gradient = torch_target.gradient(partial(getattr(sf, scan), axis=0), sample(shape))
    assert_identical(gradient, np.ones(shape, "float32"))


def test_a_lazily_conjugated_input_and_cotangent():
    x = torch.from_numpy(sample((2, 3), "complex128")).requires_grad_()
    assert torch.autograd.gradcheck(
        lambda x: sf.logcumsumexp(x.conj(), 1).conj(), [x], check_forward_ad=True
    )


@pytest.mark.cpu_only
def test_changing_a_saved_input_is_an_error_and_not_a_wrong_gradient(torch_target):
    x = torch_target.variable(sample(LENGTH)) * 2
    y = sf.logcumsumexp(x)
    x.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


@pytest.mark.cpu_only
@pytest.mark.parametrize("scan", SCANS)
def test_the_result_may_be_changed_in_place(torch_target, scan):
    x = sample(LENGTH)
    gradient = torch_target.gradient(lambda x: getattr(sf, scan)(x).mul_(2), x)
    assert_close(gradient, exact_derivatives(scan, x, np.full_like(x, 2))[0], eps=64)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "function",
    [partial(sf.cumsum, dtype="int32"), sf.isnan, sf.all_finite, lambda x: sf.ulp_distance(x, 1.0)],
    ids=["integer cumsum", "isnan", "all_finite", "ulp_distance"],
)
def test_a_gradient_that_does_not_exist_is_an_error(torch_target, function):
    result = function(torch_target.variable(sample(LENGTH, "float64")))
    with pytest.raises(RuntimeError, match="does not require grad"):
        result.sum().backward()


@pytest.mark.parametrize("steps", [0, emulated(1), 5])
def test_the_slope_of_nextafter_is_one_in_x_and_zero_in_toward(torch_target, steps):
    x, toward = torch_target.variable(sample(LENGTH)), torch_target.variable(sample(ROWS, seed=1))
    sf.nextafter(x, toward, steps=steps).sum().backward()
    assert x.grad.tolist() == [3] * LENGTH
    assert_identical(torch_target.numpy(toward.grad), np.zeros(ROWS, "float32"))


def test_the_slope_of_nextafter_in_forward_mode(torch_target):
    x, v = sample(ROWS), sample(ROWS, seed=1)
    assert_identical(torch_target.tangent(lambda x: sf.nextafter(x, 9), x, v), v)
    assert not torch_target.tangent(lambda toward: sf.nextafter(9, toward), x, v).any()
