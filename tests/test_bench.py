"""The benchmark's own parts: its shapes, its checks and its arithmetic."""

import itertools

import numpy as np
import pytest
import torch

from scanforge._bench import filters, prefixes, tables, timing
from scanforge._bench.cases import Case
from scanforge._bench.contenders.ours import public_call
from scanforge._bench.contenders.torch_peers import ScanforgeOnTensors
from scanforge._bench.devices import has_type, open_device
from scanforge._bench.devices.cuda import Cuda
from scanforge._bench.full_run import full_run
from scanforge._bench.functions import FUNCTIONS
from scanforge._bench.inputs import Inputs, mixed_offsets
from scanforge._bench.measure import Bench, Settings
from scanforge._bench.results import new_record
from scanforge._bench.suites import SUITES, Selection, select
from scanforge._dtypes import BY_NAME

SCANS = [name for name, function in FUNCTIONS.items() if function.is_scan]
CHECKED = [
    *select(["grid"], Selection(12, dtypes=list(BY_NAME), shapes=["flat"])),
    *select(["grid"], Selection(12, ["cumprod", "cummax"], ["bfloat16", "int8"], ["flat"])),
    *select(["options"], Selection(12, SCANS, ["float32", "complex64"], ["middle"])),
    *select(["grid", "filter", "masks", "operator"], Selection(12, SCANS, shapes=["tall"])),
    *(case for case in select(["programs"], Selection(9)) if case.variant),
]
GRADIENTS = [
    *select(["gradient"], Selection(12, shapes=["middle"])),
    *(case for case in select(["training"], Selection(12)) if "layer" in case.name),
]


def test_the_cpu_grid_has_its_longest_dimensions_quartered():
    cases = select(["grid"], Selection(24, ["cumsum"], ["float32"]))
    assert [(case.shape, case.axis) for case in cases] == [
        ((2**24,), 0),
        ((64, 2**18), 1),
        ((512, 32768), 1),
        ((4096, 4096), 1),
        ((2**18, 64), 1),
        ((16, 1024, 1024), 1),
        ((2**18, 64), 0),
    ]


def test_random_shapes_are_repeatable_and_in_range():
    cases = select(["random"], Selection(26, ["cumsum"]))
    assert cases == select(["random"], Selection(26, ["cumsum"]))
    assert len({case.shape for case in cases}) == 200
    assert all(2**22 <= case.elements <= 2**26 for case in cases)
    assert {len(case.shape) for case in cases} == {1, 2, 3, 4}


def test_real_programs_keep_their_shapes_on_both_devices():
    assert select(["programs"], Selection(24)) == select(["programs"], Selection(30))


def test_the_odd_grid_keeps_its_shapes_on_the_gpu():
    assert select(["odd", "training"], Selection(26)) == select(["odd", "training"], Selection(30))


def test_the_matrix_operator_multiplies_matrices():
    (case,) = select(["startup"], Selection(12, shapes=["4x4 matrices"]))
    matrices = np.random.default_rng(0).integers(-2, 3, (5, 4, 4)).astype(np.float32)
    entries = public_call(case)(*matrices.reshape(5, 16).T)
    expected = list(itertools.accumulate(matrices, lambda earlier, later: later @ earlier))
    np.testing.assert_array_equal(np.stack(entries, 1).reshape(5, 4, 4), expected)


def test_names_are_unique_and_baselines_exist():
    cases = select(list(SUITES), Selection(26, list(FUNCTIONS)))
    names = {(case.suite, tables.subject(new_record(case)), case.name) for case in cases}
    assert len(names) == len(cases)
    assert all(
        (case.suite, tables.subject(new_record(case)), case.baseline or case.name) in names
        for case in cases
    )


def test_the_full_runs_cover_every_function_and_suite():
    runs = [full_run(device, list(SUITES), Selection(26)) for device in ("cuda", "cpu")]
    assert all({case.function for case in cases} >= set(FUNCTIONS) for cases in runs)
    assert {case.suite for cases in runs for case in cases} == set(SUITES)
    narrowed = full_run("cuda", ["grid"], Selection(26, ["cumprod"], shapes=["flat"]))
    assert [case.dtype for case in narrowed if case.has_peers] == ["float32"]
    assert len(narrowed) == 8


@pytest.mark.parametrize("length", [1, 2, 3, 7, 64, 101])
def test_the_references_scan_equals_a_plain_loop(length):
    a, b = np.random.default_rng(0).integers(-1, 3, (2, 3, length))
    expected = b.copy()
    for t in range(1, length):
        expected[:, t] += a[:, t] * expected[:, t - 1]
    np.testing.assert_array_equal(prefixes.scan(np, prefixes.recur, [a, b], 1)[1], expected)


@pytest.mark.parametrize("length", [16, 64, 4097, 2**20])
def test_offsets_mix_empty_single_and_long_segments(length):
    offsets = mixed_offsets(length)
    lengths = np.diff(offsets)
    assert (offsets[0], offsets[-1], lengths.min()) == (0, length, 0)
    assert 1 in lengths
    assert lengths.max() >= length // 2


def test_views_have_the_case_s_shape_and_are_not_dense():
    inputs = Inputs(open_device("cpu"))
    for case in select(["layouts"], Selection(14, ["cumsum"], shapes=["rows", "middle"])):
        (x,) = inputs.of(case)
        assert x.shape == case.shape
        assert x.flags.c_contiguous == (case.view == "dense")


class TensorsOnTheHost(Cuda):
    """Runs the GPU's inputs and references where there is no GPU."""

    place = "cpu"


@pytest.fixture(
    params=["cpu", "cpu without torch", "cuda" if torch.cuda.is_available() else "tensors"]
)
def device(request):
    if request.param == "tensors":
        return TensorsOnTheHost()
    device = open_device(request.param.split()[0])
    if request.param == "cpu without torch":
        device.wide_xp = np
    return device


def assert_notices_one_wrong_element(expectation, result, device):
    for array in result if isinstance(result, tuple) else [result]:
        # The phase of a complex32 is too small for one bit of its fraction to show.
        place = -3 if "complex32" in str(array.dtype) else -1
        last_byte = array.reshape(-1).view(device.xp.uint8)[place:][:1]
        last_byte ^= 1  # an exponent bit in most floats
        assert "1 of" in expectation.mismatch(result)
        last_byte ^= 1


@pytest.mark.parametrize("case", CHECKED, ids=str)
def test_the_check_accepts_the_result_and_notices_one_wrong_element(case, device):
    if not has_type(device.name, case.dtype):
        pytest.skip(f"no {case.dtype} here")
    function = FUNCTIONS[case.function]
    inputs = Inputs(device).of(case)
    expectation = function.reference(device, case, *inputs)
    result = public_call(case)(*inputs)
    assert expectation.mismatch(result) is None
    assert expectation.is_roughly(result)
    arrays = result if isinstance(result, tuple) else [result]
    assert sum(array.nbytes for array in arrays) == function.result_bytes(case)
    if not case.keywords.get("reverse") or case.variant != "where":  # that can end in -inf
        assert_notices_one_wrong_element(expectation, result, device)


@pytest.mark.parametrize("case", GRADIENTS, ids=str)
def test_the_check_of_gradients(case):
    device = TensorsOnTheHost()
    inputs = Inputs(device).of(case)
    expectation = FUNCTIONS[case.function].gradient_reference(device, case, *inputs)
    result = ScanforgeOnTensors(device).bind(case, inputs)()
    assert expectation.mismatch(result) is None
    assert expectation.mismatch(result[::-1] if isinstance(result, tuple) else -result)


def test_the_check_of_a_filter(device):
    (case,) = select(["filters"], Selection(12, shapes=["batch, 4 sections"]))
    inputs = Inputs(device).of(case)
    expectation, result = filters.expectation(device, case, inputs), public_call(case)(*inputs)
    assert expectation.mismatch(result) is None
    assert_notices_one_wrong_element(expectation, result, device)


def test_the_peak_memory_of_a_call_on_the_cpu():
    def call():
        np.ones(2**23)
        return np.ones(2**20)

    assert open_device("cpu").peak_bytes(call) == pytest.approx(2**26, rel=0.1)


def test_nan_and_a_wrong_shape_never_pass():
    device, case = open_device("cpu"), Case("grid", "cumsum", "float32", "rows", (2, 3), 1)
    expectation = FUNCTIONS["cumsum"].reference(device, case, np.ones((2, 3), np.float32))
    result = np.array([[1, 2, 3], [1, 2, np.nan]], np.float32)
    assert expectation.mismatch(result).endswith("element 5 is nan, expected 3.0")
    assert expectation.mismatch(result.T) == "shape (3, 2), expected (2, 3)"


@pytest.mark.parametrize(
    ("seconds", "at_least", "repeats"),
    [(0.125, 1, 9), (1, 1, 3), (5, 1, 1), (5, 5, 5), (0, 1, 200)],
)
def test_slow_calls_get_fewer_repeats(seconds, at_least, repeats, monkeypatch):
    now = 0

    def stopwatch():
        nonlocal now
        now += seconds
        return seconds

    monkeypatch.setattr(timing, "time", type("Clock", (), {"perf_counter": lambda: now}))
    assert timing.median_seconds(stopwatch, 1, at_least) == (seconds, repeats)


def with_copies(cases, figures):
    return [
        new_record(case) | {"timings": {"scanforge": {"status": "ok", "seconds": 1, "copies": n}}}
        for case, n in zip(cases, itertools.cycle(figures))
    ]


def test_the_grid_table_ends_in_the_geometric_mean_and_the_worst():
    cases = select(["grid"], Selection(26, ["cumsum"], ["float32"], ["flat", "tall"]))
    (table,) = tables.tables(with_copies(cases, [1, 4]))
    assert table.header[2:] == ["flat", "tall", "geomean", "worst"]
    assert table.rows == [["cumsum float32", "scanforge", "1.00", "4.00", "2.00", "4.00"]]


def test_variations_are_divided_by_their_baseline():
    cases = select(["options"], Selection(26, ["cumsum"], shapes=["flat"]))
    (table,) = tables.tables(with_copies(cases, [2, 3, 1]))
    assert table.rows == [
        ["flat, reverse", "flat", "3.00", "1.50"],
        ["flat, exclusive", "flat", "1.00", "0.50"],
        ["geomean", "", "", "0.87"],
        ["worst", "", "", "1.50"],
    ]


def test_a_type_that_pytorch_lacks_is_no_failure():
    (case,) = select(["grid"], Selection(8, ["isnan"], ["float6_e2m3fn"]))
    timings = Bench(Settings("cpu", ("torch",), 1e-4)).measure(case)["timings"]
    assert [timing["status"] for timing in timings.values()] == ["ok", "unsupported"]
