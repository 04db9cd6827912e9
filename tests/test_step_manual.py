"""The code on the manual's page for `sf.scan` does what the page says."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from stepping import assert_trees, leaves, loop, mapped

MANUAL = Path(__file__).parents[1] / "docs" / "scan.md"
BLOCKS = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def page():
    """The names that each block leaves behind."""
    names, found = {}, []
    with torch.random.fork_rng([]):
        for block in BLOCKS:
            exec(block, names)
            found.append(dict(names))
    return found


def test_the_first_loop(page):
    assert "# charge: 0, exported: [0, 2, 0, -2]" in BLOCKS[0]
    assert (page[0]["charge"], page[0]["exported"].tolist()) == (0, [0, 2, 0, -2])


def test_many_loops_at_once(page):
    names = page[1]
    xs = {"sun": names["sun"], "demand": names["demand"]}
    wanted, _ = loop(names["balance"], {"charge": 0.0, "outages": 0}, xs, -1)
    assert_trees(names["evening"], wanted, 0)
    assert wanted["outages"].shape == (2, 365)


def test_padding_and_packed_sequences(page):
    calls = re.findall(r"^(sf\.scan.*)  # (.*)$", BLOCKS[2], re.MULTILINE)
    assert len(calls) == 3
    for call, comment in calls:
        assert tuple(x.tolist() for x in eval(call, page[2])) == eval(comment)


def test_the_layer_learns(page):
    assert page[3]["loss"] < 0.25 * page[3]["target"].var()


@pytest.mark.parametrize("scale", [1, 100])
def test_the_layer_has_the_loop_s_values_and_gradients(page, scale):
    layer, x = page[3]["Gated"](4).double(), scale * page[3]["x"].double()
    layer.load_state_dict(page[3]["layer"].state_dict())
    state, mask = x[:, 0] / scale, x[..., 0] > 0

    def with_gradients(results):
        gradients = torch.autograd.grad(sum(y.sum() for y in results), list(layer.parameters()))
        return mapped(lambda y: y.detach().numpy(), leaves((results, gradients)))

    wanted = with_gradients(loop(layer.step, state, layer.project(x), 1, where=mask, xp=torch))
    assert np.isfinite(wanted[-1]).all()
    assert_trees(with_gradients(layer(x, state, mask)), wanted, 1e-9)
