"""The exported names, their signatures, and what importing them costs."""

import inspect
import os
import pickle
import subprocess
import sys

import pytest
from fresh_interpreter import run_python
from reference import EXTREMES, FAMILY, SCANS

import scanforge as sf

OPTIONS = (
    "dim dtype reverse exclusive include_initial initial return_final where segments offsets out"
)

EVERY_SCAN = (*FAMILY, "associative_scan")
# Positional-only, either way, and keyword-only parameters.
SIGNATURES = {
    **dict.fromkeys([*SCANS, "cumprod"], ("x", "axis", OPTIONS)),
    **dict.fromkeys(EXTREMES, ("x", "axis", f"return_indices {OPTIONS}")),
    "linear_recurrence": ("a b", "axis", f"log_a {OPTIONS}"),
    "associative_scan": ("combine xs", "axis", f"identity core_ndim assume_associative {OPTIONS}"),
    "scan": ("step initial xs", "axis", "dim length reverse where segments offsets"),
    "selective_scan": (
        "",
        "u delta A B C D z delta_bias delta_softplus return_last_state",
        "initial reverse segments offsets",
    ),
    **dict.fromkeys(["isnan", "isinf", "isfinite"], ("x", "", "out")),
    "all_finite": ("arrays", "", ""),
    "nextafter": ("x toward", "", "steps out"),
    "ulp_distance": ("x y", "", ""),
}


def modules_after(code):
    """The top-level modules that a fresh interpreter holds after running `code`."""
    script = f"import sys; {code}; print(*sys.modules)"
    environment = os.environ | {"PYTHONPATH": os.path.dirname(sf.__path__[0])}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    return {name.partition(".")[0] for name in output.split()}


def test_exactly_the_promised_names_are_exported():
    promised = {
        *SIGNATURES,
        "get_num_threads",
        "set_num_threads",
        "accelerate",
        "array_api",
        "distributed",
        "math",
        "signal",
    }
    assert set(sf.__all__) - {"__version__"} == promised
    assert {name for name in dir(sf) if not name.startswith("_")} == promised


@pytest.mark.parametrize(
    ("module", "name"),
    [*(("", name) for name in SIGNATURES), *(("distributed", name) for name in EVERY_SCAN)],
)
def test_parameters_are_real_and_typed(module, name):
    function = getattr(getattr(sf, module, sf), name)
    parameters = inspect.signature(function).parameters.values()
    kind = inspect.Parameter
    kinds = (kind.POSITIONAL_ONLY, kind.POSITIONAL_OR_KEYWORD, kind.KEYWORD_ONLY)
    expected = {
        parameter: kind
        for kind, names in zip(kinds, SIGNATURES[name], strict=True)
        for parameter in names.split()
    }
    if module:
        expected["group"] = kind.KEYWORD_ONLY
        expected.pop("core_ndim", None)  # across ranks, an element is made of numbers
    assert {parameter.name: parameter.kind for parameter in parameters} == expected
    assert all(parameter.annotation is not parameter.empty for parameter in parameters)


def test_every_scan_and_nothing_else_runs_across_ranks():
    assert set(sf.distributed.__all__) == set(EVERY_SCAN)
    assert {name for name in dir(sf.distributed) if not name.startswith("_")} == set(EVERY_SCAN)
    assert all(getattr(sf.distributed, name).__doc__ for name in EVERY_SCAN)


def test_functions_can_be_sent_to_other_processes():
    functions = [getattr(sf, name) for name in SIGNATURES]
    assert pickle.loads(pickle.dumps(functions)) == functions


def test_every_function_is_documented():
    assert [name for name in sf.__all__ if not getattr(sf, name).__doc__] == []


def test_importing_loads_no_compiler_and_no_framework():
    modules = modules_after("import scanforge; scanforge.distributed.cumsum")
    assert not modules & {"torch", "cuda", "llvmlite", "dask"}


def test_a_built_in_scan_loads_neither_the_tracer_nor_the_ieee_functions():
    loaded = run_python("import sys, scanforge; scanforge.cumsum([1.0]); print(*sys.modules)")
    assert not {"scanforge._tracing", "scanforge._operators.ieee"} & set(loaded.split())


def test_names_that_are_imported_on_first_use_behave_as_the_others():
    run_python(
        "import scanforge as sf\n"
        "assert set(sf.__all__) <= set(dir(sf)) and not hasattr(sf, 'scans')\n"
        "from scanforge import *\n"
        "assert isnan(float('nan')) and math.exp(0.0) == 1 and signal is sf.signal"
    )


def test_importing_a_module_does_not_wait_for_a_first_use_in_another_thread():
    """That thread may in turn be waiting for this import."""
    run_python(
        "import importlib, threading, scanforge\n"
        "names = 'signal', '_selective_scan', 'array_api', 'distributed'\n"
        "def load(): [importlib.import_module('scanforge.' + name) for name in names]\n"
        "with scanforge._first_use.lock:\n"
        "    (thread := threading.Thread(target=load, daemon=True)).start()\n"
        "    thread.join(30)\n"
        "    assert not thread.is_alive()"
    )


@pytest.mark.skipif(sys.platform == "win32", reason="it has no fork")
def test_a_fork_inherits_no_lock_from_a_thread_that_waits_for_a_combines_rule():
    run_python(
        "import os, signal, threading, scanforge\n"
        "from scanforge._definitions.associative import ASSOCIATIVE_SCAN as scan\n"
        "with scanforge._first_use.lock:\n"
        "    (thread := threading.Thread(target=lambda: scan.rule)).start()\n"
        "    thread.join(0.2)\n"
        "    child = os.fork()\n"
        "    if not child:\n"
        "        signal.alarm(30)\n"
        "        os._exit(not scan.rule)\n"
        "assert os.waitpid(child, 0)[1] == 0"
    )


def test_a_name_can_first_be_used_inside_torch_compile():
    pytest.importorskip("torch")
    run_python(
        "import scanforge as sf, torch\n"
        "def f(x):\n"
        "    _, ys = sf.scan(lambda h, x: (sf.math.maximum(h, x),) * 2, 0.0, x)\n"
        "    return ys, sf.isnan(x)\n"
        "ys, nans = torch.compile(f, fullgraph=True, backend='eager')(torch.tensor([2.0, 1, 3]))\n"
        "assert ys.tolist() == [2, 2, 3] and nans.tolist() == [False] * 3"
    )


def test_a_numpy_call_loads_no_other_array_library():
    modules = modules_after("import scanforge; scanforge.cumsum([1.0, 2.0])")
    assert not modules & {"torch", "cuda", "pandas", "scipy"}
