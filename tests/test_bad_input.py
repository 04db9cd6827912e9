"""A wrong call is refused before anything is written, naming the argument and what it got."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse
import torch
from inputs import operands_for
from numpy.exceptions import AxisError
from reference import EXTREMES, FAMILY, SCANS, garbage, sample
from refusals import assert_unwritten, refused
from targets import ROWS, NumPyTarget, TorchTarget
from torch.autograd import forward_ad

import scanforge as sf

FUNCTIONS = {
    "cumsum": sf.cumsum,
    "logcumsumexp": sf.logcumsumexp,
    "cumprod": sf.cumprod,
    "cummax": sf.cummax,
    "cummin": sf.cummin,
    "recurrence gates": lambda x: sf.linear_recurrence(x, 1.0, 0),
    "recurrence terms": lambda x: sf.linear_recurrence(0.5, x, 0),
    "isnan": sf.isnan,
    "isinf": sf.isinf,
    "isfinite": sf.isfinite,
    "all_finite": sf.all_finite,
    "nextafter": lambda x: sf.nextafter(x, 1.0),
    "ulp_distance": lambda x: sf.ulp_distance(1.0, x),
}
WRITERS = {
    "cumsum": (lambda x, out: sf.cumsum(x, 1, out=out), "float32"),
    "nextafter": (lambda x, out: sf.nextafter(x, 9, out=out), "float32"),
    "isnan": (lambda x, out: sf.isnan(x, out=out), "bool"),
}

BAD_OPTIONS = {
    "fractional axis": ({"axis": 1.0}, ["axis", "1.0"]),
    "several axes": ({"axis": (0, 1)}, ["axis", "(0, 1)"]),
    "axis and dim": ({"axis": 1, "dim": 0}, ["axis", "dim"]),
    "unknown dtype": ({"dtype": "float24"}, ["dtype", "float24"]),
    "dtype that is no type": ({"dtype": 3}, ["dtype", "3"]),
    "float8 dtype": ({"dtype": "float8_e5m2"}, ["dtype", "float8_e5m2"]),
    "exclusive with include_initial": (
        {"exclusive": True, "include_initial": True},
        ["exclusive", "include_initial"],
    ),
    "initial of another shape": ({"initial": sample(4)}, ["initial", "(4,)", "(3,)"]),
    "initial that keeps the axis": ({"initial": sample((3, 1))}, ["initial", "(3, 1)", "(3,)"]),
    "complex initial": ({"initial": 1j}, ["initial"]),
    "complex initial array": ({"initial": sample(3, "complex64")}, ["initial", "complex"]),
    "initial that is no number": ({"initial": "1"}, ["initial"]),
    "flag that is no bool": ({"reverse": "no"}, ["reverse", "no"]),
    "unknown option": ({"backwards": True}, ["backwards"]),
    "where of floats": ({"where": sample(ROWS)}, ["where", "float32"]),
    "where that is no array": ({"where": "all"}, ["where"]),
    "where along another axis": ({"where": sample(3, "bool")}, ["where", "(3,)"]),
    "where of another shape": ({"where": sample((2, 37), "bool")}, ["where", "(2, 37)"]),
    "where of a higher rank": ({"where": sample((1, *ROWS), "bool")}, ["where"]),
    "segments of floats": ({"segments": sample(37)}, ["segments", "float32"]),
    "segments that are one float": ({"segments": 0.5}, ["segments"]),
    "segments of another length": ({"segments": np.arange(36)}, ["segments", "(36,)"]),
    "segments with include_initial": (
        {"segments": np.arange(37), "include_initial": True},
        ["segments", "include_initial"],
    ),
    "segments with return_final": (
        {"segments": np.arange(37), "return_final": True},
        ["segments", "return_final", "offsets"],
    ),
    "segments with offsets": (
        {"segments": np.arange(37), "offsets": [0, 37]},
        ["segments", "offsets"],
    ),
    "offsets with include_initial": (
        {"offsets": [0, 37], "include_initial": True},
        ["offsets", "include_initial"],
    ),
    "offsets of floats": ({"offsets": np.array([0.0, 37.0])}, ["offsets", "float64"]),
    "offsets of bools": ({"offsets": np.array([False, True])}, ["offsets", "bool"]),
    "offsets of two dimensions": ({"offsets": np.array([[0, 37]])}, ["offsets"]),
    "offsets that are one number": ({"offsets": 37}, ["offsets"]),
    "no offsets at all": ({"offsets": np.zeros(0, "int64")}, ["offsets"]),
    "initial for other segments": (
        {"offsets": [0, 5, 37], "initial": sample((3, 4))},
        ["initial", "(3, 4)", "(3, 2)"],
    ),
    "initial without the segments' axis": (
        {"offsets": [0, 5, 37], "initial": sample(3)},
        ["initial", "(3,)", "(3, 2)"],
    ),
}


@pytest.mark.parametrize("scan", FAMILY)
@pytest.mark.parametrize("case", BAD_OPTIONS)
def test_a_bad_scan_option(target, scan, case):
    options, words = BAD_OPTIONS[case]
    out = target.garbage(ROWS, "float32")
    with refused(*words):
        function = partial(getattr(sf, scan), out=out)
        target.run(function, *operands_for(scan, ROWS), **{"axis": 1} | options)
    assert_unwritten(target, out)


@pytest.mark.parametrize(("shape", "axis"), [(ROWS, 2), (ROWS, -3), ((), 1), ((0,), 1)])
def test_an_axis_out_of_range(target, shape, axis):
    with refused("axis", str(axis), error=AxisError):
        target.run(sf.cumsum, sample(shape), axis)


def test_a_bad_axis_is_refused_after_an_equal_good_one(target):
    target.run(sf.cumsum, sample(ROWS), 1)
    with refused("axis"):
        target.run(sf.cumsum, sample(ROWS), 1.0)


@pytest.mark.parametrize("scan", [*SCANS, "cumprod", "linear_recurrence"])
def test_a_cast_from_complex_to_real(target, scan):
    with refused("dtype", "complex64", "float32"):
        target.run(getattr(sf, scan), *operands_for(scan, 3, "complex64"), dtype="float32")


@pytest.mark.parametrize("scan", ["logcumsumexp", "linear_recurrence"])
def test_a_floating_scan_into_integers(target, scan):
    with refused("dtype", "int32"):
        target.run(getattr(sf, scan), *operands_for(scan, 3), dtype="int32")


@pytest.mark.parametrize("scan", [scan for scan in FAMILY if scan not in EXTREMES])
def test_a_scan_of_float8(target, scan):
    with refused("float8_e4m3fn"):
        target.run(getattr(sf, scan), *operands_for(scan, 3, "float8_e4m3fn"))


@pytest.mark.parametrize("scan", EXTREMES)
def test_a_complex_extreme(target, scan):
    with refused("complex64"):
        target.run(getattr(sf, scan), sample(3, "complex64"))
    with refused("dtype", "complex64"):
        target.run(getattr(sf, scan), sample(3), dtype="complex64")


@pytest.mark.parametrize(
    ("scan", "flag"), [("cummax", "return_indices"), ("linear_recurrence", "log_a")]
)
def test_a_flag_of_one_scan_that_is_no_bool(target, scan, flag):
    with refused(flag, "yes"):
        target.run(getattr(sf, scan), *operands_for(scan, 3), **{flag: "yes"})


@pytest.mark.parametrize(
    ("a", "b", "options", "words"),
    [
        pytest.param(sample(ROWS), sample(ROWS), {}, ["axis"], id="no axis"),
        pytest.param(sample((3, 1)), sample(37), {}, ["axis"], id="no axis once broadcast"),
        pytest.param(sample(3), sample(4), {}, ["a", "b", "(3,)", "(4,)"], id="shapes"),
        pytest.param(sample(3), None, {}, ["b"], id="None"),
        pytest.param(1j, sample(3), {"dtype": "float32"}, ["dtype"], id="complex gate to real"),
        pytest.param(sample(3), sample(3), {"axis": 1}, ["axis", "1"], id="axis out of range"),
    ],
)
def test_a_bad_recurrence(target, a, b, options, words):
    with refused(*words):
        target.run(sf.linear_recurrence, a, b, **options)


@pytest.mark.parametrize("scan", ["cumsum", "linear_recurrence"])
@pytest.mark.parametrize(("option", "dtype"), [("where", "bool"), ("segments", "int64")])
def test_a_mask_or_ids_of_a_lower_rank_get_a_suggestion(target, scan, option, dtype):
    # By NumPy's rule this array would broadcast, along the wrong dimensions.
    options = {"axis": 1, option: np.ones((4, 4), dtype)}
    with refused(f"{option}[..., None]"):
        target.run(getattr(sf, scan), *operands_for(scan, (4, 4, 4)), **options)


@pytest.mark.parametrize("option", ["where", "segments"])
def test_a_mask_or_ids_may_not_enlarge_the_input(target, option):
    values = np.ones(ROWS, "bool" if option == "where" else "int64")
    with refused(option, str(ROWS)):
        target.run(sf.cumsum, sample((1, 37)), 1, **{option: values})


@pytest.mark.parametrize("container", [list, np.array, torch.tensor])
@pytest.mark.parametrize(
    "offsets", [[0, 1, 4], [1, 6], [0, 7], [0, 4, 2, 6], [-1, 6], [0, -2, 6], [0, 2**40, 6], [0]]
)
def test_bad_offsets_on_the_host(torch_target, container, offsets):
    x, out = torch_target.array(np.ones(6, "float32")), torch_target.garbage(6, "float32")
    with refused("offsets", error=ValueError):
        sf.cumsum(x, offsets=container(offsets), out=out)
    assert_unwritten(torch_target, out)


@pytest.mark.parametrize("dtype", ["int64", "uint8", "uint64"])
def test_offsets_are_checked_again_after_a_change_in_place(dtype):
    offsets = np.array([0, 2, 4, 6], dtype)
    assert sf.cumsum(np.ones(6, "float32"), offsets=offsets).tolist() == [1, 2] * 3
    offsets[1] = 5
    with refused("offsets", error=ValueError):
        sf.cumsum(np.ones(6, "float32"), offsets=offsets)


@pytest.mark.parametrize("function", [sf.nextafter, sf.ulp_distance])
@pytest.mark.parametrize(
    ("x", "y", "words"),
    [
        pytest.param(sample(3, "int32"), sample(3, "int32"), ["int32"], id="integers"),
        pytest.param(sample(3, "complex64"), sample(3), ["complex64"], id="complex"),
        pytest.param(sample(3), 1j, [], id="complex scalar"),
        pytest.param(sample(3), None, [], id="None"),
        pytest.param(sample(3), sample(4), ["(3,)", "(4,)"], id="shapes that do not broadcast"),
        pytest.param(
            sample(3, "float8_e4m3fn"),
            sample(3, "float8_e5m2"),
            ["float8_e4m3fn", "float8_e5m2"],
            id="two float8 types",
        ),
        pytest.param(
            sample(3, "float8_e5m2"),
            sample(3),
            ["float8_e5m2", "float32"],
            id="float8 with float32",
        ),
    ],
)
def test_a_bad_pair_of_floats(target, function, x, y, words):
    with refused(*words):
        target.run(function, x, y)


@pytest.mark.parametrize("steps", [-1, 1.0, "2", None, sample(3, "uint8")], ids=repr)
def test_bad_steps(target, steps):
    out = target.garbage(3, "float32")
    with refused("steps"):
        target.run(partial(sf.nextafter, out=out), sample(3), 1.0, steps=steps)
    assert_unwritten(target, out)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(
    ("make", "word"),
    [
        pytest.param(lambda: np.ma.array([1.0, 2], mask=[0, 1]), "masked", id="masked"),
        pytest.param(lambda: scipy.sparse.eye_array(3, format="csr"), "sparse", id="scipy sparse"),
        pytest.param(lambda: torch.eye(3).to_sparse(), "sparse_coo", id="torch sparse"),
        pytest.param(lambda: torch.empty(3, dtype=torch.bits8), "bits8", id="another torch type"),
        pytest.param(lambda: np.array([1.0, None]), "object", id="object"),
        pytest.param(lambda: np.ones(3, np.longdouble), "longdouble", id="longdouble"),
        pytest.param(lambda: np.ones(3, "S2"), "bytes", id="bytes"),
    ],
)
def test_an_unsupported_array_is_refused_by_name(name, make, word):
    with refused(word, error=TypeError):
        FUNCTIONS[name](make())


@pytest.mark.parametrize("x", [None, "text", {1: 2}, [[1.0], [2.0, 3.0]]], ids=repr)
def test_something_that_is_no_array(x):
    with refused("x"):
        sf.cumsum(x)


def test_a_tensor_whose_storage_was_freed(torch_target):
    x = torch.ones(ROWS, device=torch_target.device)
    x.untyped_storage().resize_(0)
    with refused("storage"):
        sf.cumsum(x, 1)


def test_a_masked_array_in_any_other_role():
    x, masked = sample(3), np.ma.array(sample(3), mask=[0, 1, 0])
    with refused("initial", "masked"):
        sf.cumsum(sample(ROWS), 1, initial=masked)
    with refused("out", "masked"):
        sf.cumsum(x, out=masked)
    for option, values in {"where": [True] * 3, "segments": [0] * 3, "offsets": [0, 1, 3]}.items():
        with refused(option, "masked"):
            sf.cumsum(x, **{option: np.ma.array(values, mask=[0, 1, 0])})
    with refused("masked"):
        sf.all_finite([x, masked])


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("shape", [(3, 36), (37, 3), (111,), (1, *ROWS), (2, *ROWS)], ids=str)
def test_out_of_another_shape(target, name, shape):
    write, dtype = WRITERS[name]
    out = target.garbage(shape, dtype)
    with refused("out", str(shape), str(ROWS)):
        write(target.array(sample(ROWS)), out)
    assert_unwritten(target, out)


def test_out_without_room_for_the_initial_value(target):
    x = target.array(sample(ROWS), writable=True)
    with refused("out", "(3, 38)"):
        sf.cumsum(x, 1, include_initial=True, out=x)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("wrong", ["float64", "int32", "uint8"])
def test_out_of_another_type(target, name, wrong):
    write, dtype = WRITERS[name]
    out = target.garbage(ROWS, wrong)
    with refused("out", wrong, dtype):
        write(target.array(sample(ROWS)), out)
    assert_unwritten(target, out)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("steps", [(0, 1), (37, 0), (1, 1), (36, 1), (4, 2)], ids=str)
def test_out_whose_elements_overlap_each_other(target, name, steps):
    write, dtype = WRITERS[name]
    memory = garbage(200, dtype)
    view = np.lib.stride_tricks.as_strided(memory, ROWS, [s * memory.itemsize for s in steps])
    out = target.array(view, writable=True)
    with refused("out"):
        write(target.array(sample(ROWS)), out)
    assert_unwritten(target, out)


@pytest.mark.parametrize("name", WRITERS)
def test_a_read_only_out_even_after_a_writable_one(name):
    write, dtype = WRITERS[name]
    write(sample(ROWS), garbage(ROWS, dtype))
    out = NumPyTarget().array(garbage(ROWS, dtype))
    with refused("out"):
        write(sample(ROWS), out)
    assert_unwritten(NumPyTarget(), out)


def test_an_inference_tensor_as_out_outside_inference_mode(torch_target):
    with torch.inference_mode():
        out = torch_target.garbage(ROWS, "float32").clone()
    with refused("out"):
        sf.cumsum(torch_target.array(sample(ROWS)), 1, out=out)
    assert_unwritten(torch_target, out)


@pytest.mark.parametrize("out", [[0.0], 0.0, np.float64(0)], ids=repr)
def test_out_that_is_no_array(out):
    with refused("out"):
        sf.nextafter(np.ones(np.shape(out)), 2.0, out=out)


@pytest.mark.parametrize("recorded", ["x", "initial", "out"])
def test_out_of_a_scan_while_a_gradient_is_recorded(torch_target, recorded):
    x, initial = torch_target.array(sample(ROWS)), torch_target.array(sample(3))
    out = torch_target.garbage(ROWS, "float32")
    {"x": x, "initial": initial, "out": out}[recorded].requires_grad_()
    with refused("out"):
        sf.cumsum(x, 1, initial=initial, out=out)
    assert_unwritten(torch_target, out)


@pytest.mark.parametrize("recorded", [0, 1], ids=["a", "b"])
def test_out_of_a_recurrence_while_a_gradient_is_recorded(torch_target, recorded):
    operands = [torch_target.array(sample(3)) for _ in "ab"]
    operands[recorded].requires_grad_()
    out = torch_target.garbage(3, "float32")
    with refused("out"):
        sf.linear_recurrence(*operands, out=out)
    assert_unwritten(torch_target, out)


def test_out_of_nextafter_while_a_gradient_is_recorded(torch_target):
    with refused("out"):
        sf.nextafter(torch_target.variable(sample(3)), 1.0, out=torch_target.garbage(3, "float32"))


def test_out_in_forward_mode(torch_target):
    out = torch_target.garbage(3, "float32")
    with forward_ad.dual_level(), refused("out"):
        sf.cumsum(forward_ad.make_dual(torch.ones_like(out), torch.ones_like(out)), out=out)
    assert_unwritten(torch_target, out)


PLACES = [NumPyTarget(), TorchTarget("torch"), TorchTarget("cuda")][: 2 + torch.cuda.is_available()]


@pytest.mark.parametrize(
    ("here", "there"),
    [pytest.param(a, b, id=f"{a.name}-{b.name}") for a in PLACES for b in PLACES if a is not b],
)
def test_arrays_of_different_libraries_or_devices(here, there):
    x, other = here.array(sample((3, 3))), there.garbage((3, 3), "float32")
    with refused("out"):
        sf.cumsum(x, 1, out=other)
    with refused("initial"):
        sf.cumsum(x, 1, initial=other[0])
    with refused("b"):
        sf.linear_recurrence(x, other, 1)
    with refused("where"):
        sf.cumsum(x, 1, where=there.array(np.ones(3, "bool")))
    with refused("segments"):
        sf.cumsum(x, 1, segments=there.array(np.arange(3)))
    if there.name == "cuda":
        with refused("offsets"):
            sf.cumsum(x, 1, offsets=there.array(np.arange(4)))
    with refused("toward"):
        sf.nextafter(x, other)
    with refused():
        sf.all_finite([x, other])
    assert_unwritten(there, other)
