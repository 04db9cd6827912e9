"""The check of AMD's assembly notices a wait that could hang."""

import pytest
from check_amd import RETURN, faults_of, wait_loops

LOAD = "global_load_dwordx2 v[0:1], v[2:3], off"
COHERENT, IDLE, PAUSE = f"{LOAD} sc1", "s_nop 0", "s_sleep 1"
CALL = "s_swappc_b64 s[30:31], s[0:1]"


def assembled(*lines):
    return {4 * index: text for index, text in enumerate([IDLE, *lines])}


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
    waits = wait_loops(assembled(CALL, *body, "s_endpgm", COHERENT, RETURN), "sc1")
    assert list(waits.values()) == [holds]
    assert bool(faults_of("chained rows", waits)) != holds


@pytest.mark.parametrize(
    "lines", [["s_setpc_b64 s[0:1]"], [CALL, back(1), "s_endpgm", PAUSE, RETURN]]
)
def test_a_wait_cannot_hide_behind_a_jump(lines):
    with pytest.raises(ValueError, match="cannot follow"):
        wait_loops(assembled(*lines), "sc1")


def test_a_chained_kernel_without_a_wait_is_a_fault():
    assert faults_of("chained rows", {})
    assert not faults_of("short rows", {})
