"""The check of AMD's assembly notices a wait that could hang."""

import pytest
from check_amd import faults_of, wait_loops

LOAD = "global_load_dwordx2 v[0:1], v[2:3], off"
COHERENT, IDLE, PAUSE = f"{LOAD} sc1", "s_nop 0", "s_sleep 1"


def back(instructions):
    return f"s_cbranch_execnz {2**16 - instructions - 1}"


@pytest.mark.parametrize(
    ("body", "holds"),
    [
        ([COHERENT, PAUSE, back(2)], True),
        (["s_cbranch_execz 1", COHERENT, PAUSE, back(3)], True),
        (["s_branch 1", PAUSE, COHERENT, back(2)], True),
        ([LOAD, PAUSE, back(2)], False),
        ([COHERENT, IDLE, PAUSE, back(2)], False),
        # The load has moved to an outer loop.
        ([COHERENT, IDLE, PAUSE, back(2), back(4)], False),
        # The first turn is peeled off.
        ([COHERENT, PAUSE, COHERENT, PAUSE, back(2)], True),
    ],
)
def test_a_wait_needs_a_coherent_load_in_its_own_loop(body, holds):
    assembly = {4 * index: text for index, text in enumerate([IDLE, *body, "s_endpgm"])}
    waits = wait_loops(assembly, "sc1")
    assert list(waits.values()) == [holds]
    assert bool(faults_of("chained rows", waits)) != holds


def test_a_chained_kernel_without_a_wait_is_a_fault():
    assert faults_of("chained rows", {})
    assert not faults_of("short rows", {})
