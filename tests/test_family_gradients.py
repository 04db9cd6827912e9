"""Derivatives of every scan with masks, segments and offsets, and of the recurrence's operands."""

import numpy as np
import pytest
import torch
from inputs import CROSSINGS, exact_operands_for, gates, operands_for, options_for, whole_numbers
from plain_loop import Walk, derivatives, identity
from reference import EXTREMES, sample
from targets import ROUTES, cpu_only, describe, emulated
from torch.autograd import forward_ad

import scanforge as sf


def differentiable(target, scan, options):
    """The scan as a function of its operands and of `initial`, if that is among the options."""
    options = {k: target.array(v) if isinstance(v, np.ndarray) else v for k, v in options.items()}

    def function(*arguments):
        if "initial" in options:
            *arguments, options["initial"] = arguments
        result = getattr(sf, scan)(*arguments, **options)
        parts = result if isinstance(result, tuple) else (result,)
        return tuple(part for part in parts if part.dtype != torch.int64)

    return function


def assert_near(actual, expected, dtype="float32"):
    """Relative to the largest element, since the terms of a derivative cancel."""
    assert (actual.dtype, actual.shape) == (dtype, expected.shape)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2**-17 * np.abs(expected).max())


class Case:
    """A call whose derivatives the plain loop knows. With whole numbers, most are exact."""

    def __init__(self, target, scan, route, names):
        shape, axis = ROUTES[route]
        options = options_for(scan, names.replace("include_initial", ""), shape, axis)
        operands = exact_operands_for(scan, shape)
        if options.get("log_a"):
            operands = -np.abs(sample(shape, seed=7)) / 8, operands[1]
        self.function = differentiable(target, scan, options)

        ends = Walk(shape, axis, offsets=options.get("offsets")).ends_shape
        has_initial, has_final = "initial" in options, options.pop("return_final", False)
        initial = options.pop("initial", np.full(ends, identity(scan, "float32")))
        options.pop("return_indices", None)
        self.point = [*operands, initial][: len(operands) + has_initial]
        self.directions = [whole_numbers(x.shape, 3 + i) for i, x in enumerate(self.point)]
        self.cotangents = [whole_numbers(shape, 8), whole_numbers(ends, 9)][: 1 + has_final]
        directions = self.directions + [np.zeros(ends)] * (not has_initial)
        self.tangents, self.gradients = derivatives(
            scan, operands, directions, self.cotangents, initial=initial, **options
        )


PLAIN = [
    ("linear_recurrence", "rows", "log_a"),
    ("linear_recurrence", "long columns", ""),
    cpu_only("cumprod", "long rows", ""),
]


@pytest.mark.parametrize(
    ("scan", "route", "names"),
    [
        *(emulated(*c) if c[:2] == ("linear_recurrence", "columns") else c for c in CROSSINGS),
        *PLAIN,
    ],
)
def test_gradients_on_every_route(torch_target, scan, route, names):
    case = Case(torch_target, scan, route, names)
    leaves = list(map(torch_target.variable, case.point))
    cotangents = list(map(torch_target.array, case.cotangents))
    gradients = torch.autograd.grad(case.function(*leaves), leaves, cotangents)
    for gradient, expected in zip(gradients, case.gradients, strict=False):
        assert_near(torch_target.numpy(gradient), expected)


@pytest.mark.parametrize(
    ("scan", "route", "names"),
    [c if c[0] == "linear_recurrence" else cpu_only(*c) for c in CROSSINGS[2::5]],
)
def test_tangents(torch_target, scan, route, names):
    case = Case(torch_target, scan, route, names)
    with forward_ad.dual_level():
        duals = [
            forward_ad.make_dual(*(torch_target.array(x).clone() for x in pair))
            for pair in zip(case.point, case.directions, strict=True)
        ]
        for result, expected in zip(case.function(*duals), case.tangents, strict=False):
            value, tangent = map(torch_target.numpy, forward_ad.unpack_dual(result))
            assert_near(tangent, expected, value.dtype)


OFFSETS = "where offsets reverse initial return_final"
SEGMENTS = "where segments exclusive initial return_indices"
GROWN = "include_initial initial return_final"

CHECKED = [
    cpu_only("cumsum", "complex128", OFFSETS),
    cpu_only("cumsum", "float64", SEGMENTS),
    cpu_only("logcumsumexp", "complex128", OFFSETS),
    cpu_only("logcumsumexp", "float64", SEGMENTS),
    cpu_only("cumprod", "complex128", OFFSETS),
    cpu_only("cumprod", "float64", SEGMENTS),
    cpu_only("cumprod", "float64", GROWN),
    cpu_only("cummax", "float64", OFFSETS),
    cpu_only("cummin", "float64", SEGMENTS),
    cpu_only("cummax", "float64", f"{GROWN} reverse"),
    ("linear_recurrence", "complex128", OFFSETS),
    cpu_only("linear_recurrence", "float64", SEGMENTS),
    cpu_only("linear_recurrence", "complex128", f"{GROWN} log_a"),
]


def assert_derivatives_to_second_order(function, arguments):
    torch.manual_seed(0)
    assert torch.autograd.gradcheck(function, arguments, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(
        function, arguments, check_fwd_over_rev=True, fast_mode=True
    )


@pytest.mark.parametrize(("scan", "dtype", "names"), CHECKED)
def test_against_finite_differences(torch_target, scan, dtype, names):
    shape = (2, 7)
    options = options_for(scan, names, shape, 1, dtype)
    if "offsets" in options:
        options["offsets"], ends = np.array([0, 3, 3, 4, 7]), (2, 4)
    else:
        ends = (2,)
    if "segments" in options:
        options["segments"] = np.array([[0, 0, 0, 1, 0, 0, 0], [4, 4, 4, 4, 4, 2, 2]])
    arguments = [*operands_for(scan, shape, dtype), sample(ends, dtype, 5) / 2]
    if scan not in (*EXTREMES, "logcumsumexp"):
        arguments[0][0, 1] = arguments[0][1, 2:4] = 0
    function = differentiable(torch_target, scan, options)
    assert_derivatives_to_second_order(function, list(map(torch_target.variable, arguments)))


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("a", "b", "initial", "b_type"),
    [((3,), (2, 4, 3), (3,), "complex128"), ((2, 4, 3), (4, 1), (), "float64")],
    ids=describe,
)
def test_broadcast_and_real_arguments_collect_their_gradients(torch_target, a, b, initial, b_type):
    arguments = [gates(a, "float64"), sample(b, b_type), sample(initial, "float64")]
    function = differentiable(torch_target, "linear_recurrence", {"axis": 1, "initial": None})
    assert_derivatives_to_second_order(function, list(map(torch_target.variable, arguments)))


@pytest.mark.cpu_only
def test_one_initial_for_all_segments_collects_their_gradients(torch_target):
    options = {"axis": 1, "initial": None, "offsets": [0, 3, 3, 7], "return_final": True}
    arguments = [gates((2, 7), "float64"), sample((), "float64")]
    function = differentiable(torch_target, "cumprod", options)
    assert torch.autograd.gradcheck(
        function, list(map(torch_target.variable, arguments)), check_forward_ad=True
    )


@pytest.mark.cpu_only
@pytest.mark.parametrize("scan", ["cumprod", "cummax"])
def test_a_flattened_permuted_input_with_a_mask(torch_target, scan):
    where = np.array([[True], [False], [True]])
    function = differentiable(torch_target, scan, {"where": where})
    x = torch_target.variable(gates((2, 3), "float64"))
    assert torch.autograd.gradcheck(lambda x: function(x.T), [x], check_forward_ad=True)


@pytest.mark.cpu_only
@pytest.mark.parametrize("scan", ["cumprod", "linear_recurrence"])
def test_third_derivatives(torch_target, scan):
    def gradient(*operands):
        loss = getattr(sf, scan)(*operands, 1).square().sum()
        return torch.autograd.grad(loss, operands, create_graph=True)

    torch.manual_seed(0)
    operands = operands_for(scan, (2, 7), "float64")
    operands[0][0, 2] = 0
    leaves = list(map(torch_target.variable, operands))
    assert torch.autograd.gradgradcheck(gradient, leaves, fast_mode=True)
