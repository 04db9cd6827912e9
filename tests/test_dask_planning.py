"""Dask's query planning is chosen once in a process."""

from fresh_interpreter import run_python


def test_arrays_that_are_expressions():
    assert run_python("import dask_planning_checks", DASK_ARRAY__QUERY_PLANNING="True") == "passed"
