"""Arrays of more than 2^32 elements. Run with `pytest -m huge`."""

import pytest
import torch

import scanforge as sf

pytestmark = pytest.mark.huge

SIZE = 2**32 + 5
FLOAT8_NAN = 0x7F


def is_constant(tensor, value):
    return tensor.amin() == value == tensor.amax()


def test_a_line_longer_than_a_32_bit_index(torch_target):
    x = torch.ones(SIZE, dtype=torch.uint8, device=torch_target.device)
    y = sf.cumsum(x, dtype=torch.uint8)
    assert y[-3:].tolist() == [3, 4, 5]
    assert is_constant(y[6::256], 7)


def test_dimensions_that_fit_32_bits_while_the_offset_does_not(torch_target):
    x = torch.ones((2**16 + 1, 2, 2**15), dtype=torch.int8, device=torch_target.device)
    y = sf.cumsum(x, 1, dtype=torch.int8)
    assert is_constant(y[:, 0], 1)
    assert is_constant(y[:, 1], 2)


def test_a_stride_beyond_32_bits(torch_target):
    x = torch.empty(SIZE, dtype=torch.uint8, device=torch_target.device)[:: 2**32].fill_(3)
    assert sf.cumsum(x, reverse=True).tolist() == [6, 3]


def test_predicates_reach_the_last_element(torch_target):
    bits = torch.zeros(SIZE, dtype=torch.uint8, device=torch_target.device)
    x = bits.view(torch.float8_e4m3fn)
    assert sf.all_finite(x)
    bits[-1] = FLOAT8_NAN
    assert not sf.all_finite(x)
    flags = sf.isfinite(x).view(torch.uint8)
    assert is_constant(flags[:-1], 1)
    assert flags[-1] == 0


def test_nextafter_reaches_the_last_element(torch_target):
    bits = torch.zeros(SIZE, dtype=torch.uint8, device=torch_target.device)
    bits[-1] = 7
    result = sf.nextafter(bits.view(torch.float8_e4m3fn), 1.0).view(torch.uint8)
    assert is_constant(result[:-1], 1)
    assert result[-1] == 8
