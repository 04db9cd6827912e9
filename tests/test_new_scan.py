"""A scan that is defined outside the library gets all that the built-in ones have."""

import pathlib

import dask.array as da
import jax
import numpy as np
import process_group
import pytest
import torch
import torch.distributed as dist
from sum_of_squares import cumsum_squares, distributed_cumsum_squares

X = np.random.default_rng(0).integers(-4, 5, (3, 12)).astype(np.float32)
KEPT = X != 2
START = np.float32([1, 2, 3])
OPTIONS = {"where": KEPT, "initial": START, "reverse": True, "return_final": True}


def sums(terms):
    return np.cumsum(terms[:, ::-1], 1)[:, ::-1]


VALUES = sums(X * X * KEPT) + START[:, None]
# Of the sum of the values.
GRADIENT = 2 * X * KEPT * np.arange(1, 13)


def carried(convert):
    return {name: convert(x) if isinstance(x, np.ndarray) else x for name, x in OPTIONS.items()}


def assert_results(values, final):
    np.testing.assert_array_equal(values, VALUES)
    np.testing.assert_array_equal(final, VALUES[:, 0])


@pytest.mark.emulated
def test_it_runs_on_every_back_end(kernel_target):
    assert_results(*kernel_target.run(cumsum_squares, X, 1, **OPTIONS))


def test_it_has_the_other_options(target):
    inclusive = np.cumsum(X * X, 1)
    restarted = np.concatenate([inclusive[:, :5], np.cumsum(X[:, 5:] ** 2, 1)], 1)
    for options, expected in [
        ({"exclusive": True}, inclusive - X * X),
        ({"include_initial": True}, np.pad(inclusive, ((0, 0), (1, 0)))),
        ({"segments": np.repeat([0, 1], [5, 7])}, restarted),
        ({"offsets": [0, 5, 12]}, restarted),
    ]:
        np.testing.assert_array_equal(target.run(cumsum_squares, X, 1, **options), expected)


def test_it_has_derivatives_of_any_order_in_both_modes():
    x, start = (torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in (X, START))

    def scan(x, start):
        return cumsum_squares(x, 1, **carried(torch.tensor) | {"initial": start})

    assert torch.autograd.gradcheck(scan, (x, start), check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(scan, (x, start), fast_mode=True)


def test_it_compiles_into_one_graph():
    x, options = torch.tensor(X, requires_grad=True), carried(torch.tensor)
    scan = torch.compile(
        lambda x: cumsum_squares(x, 1, **options), backend="aot_eager", fullgraph=True
    )
    values, final = scan(x)
    assert_results(values.detach(), final.detach())
    np.testing.assert_array_equal(torch.autograd.grad(values.sum(), x)[0], GRADIENT)


def test_it_runs_under_the_transforms_of_jax():
    def scan(x):
        return cumsum_squares(x, 1, **carried(jax.numpy.asarray))

    assert_results(*(y[1] for y in jax.jit(jax.vmap(scan))(np.stack([0 * X, X]))))
    gradient = jax.grad(lambda x: scan(x)[0].sum())(jax.numpy.asarray(X))
    np.testing.assert_array_equal(gradient, GRADIENT)


def test_it_runs_across_chunks():
    assert_results(*da.compute(*cumsum_squares(da.from_array(X, (2, 5)), 1, **OPTIONS)))


def on_rank():
    own = slice(7, None) if dist.get_rank() else slice(7)
    x, options = torch.tensor(X[:, own], requires_grad=True), carried(torch.tensor)
    values, final = distributed_cumsum_squares(
        x, 1, **options | {"where": options["where"][:, own]}
    )
    (gradient,) = torch.autograd.grad(values.sum(), x)
    return values.detach().numpy(), gradient.numpy(), final.detach().numpy()


def test_it_runs_across_ranks(tmp_path):
    with process_group.started(2, tmp_path) as group:
        values, gradients, finals = zip(*group.run(on_rank), strict=True)
    assert_results(np.concatenate(values, 1), finals[1])
    np.testing.assert_array_equal(np.concatenate(gradients, 1), GRADIENT)


def test_the_manual_shows_this_definition():
    tests = pathlib.Path(__file__).parent
    page = (tests.parent / "docs/development.md").read_text()
    shown = page.partition("## Adding a scan")[2].partition("```python\n")[2].partition("```")[0]
    assert "UnaryScan" in shown
    assert shown in (tests / "sum_of_squares.py").read_text()
