"""The cases for order that Dask's chunks and the ranks share."""

import numpy as np
import plain_loop
from ordering import assert_ordered, options_for, tied_lines, weights
from reference import IDENTITY, assert_identical

SHAPE = (24, 1_500)
# Half the lines have only identities here, which cover whole blocks.
IDLE = slice(201, 560)
OPTION_SETS = (
    "return_final",
    "reverse exclusive where",
    "segments initial",
    "offsets initial reverse return_final",
    "include_initial initial where return_final",
    "segments exclusive reverse where",
)


def case(scan, way, dtype, names):
    """Weights, ties, and lines that go both ways; and the options."""
    options = options_for(names, SHAPE, 1, dtype)
    x = weights(scan, SHAPE, dtype, way)
    x[8:] = tied_lines(scan, (16, SHAPE[1]), 1, dtype, way)
    x[:2, ::3] = weights(scan, x[:2, ::3].shape, dtype, -way)
    x = x[:, ::-1].copy() if "reverse" in options else x
    x[::2, IDLE] = IDENTITY[scan]
    return x, options


def check(scan, result, x, **options):
    assert assert_ordered(scan, result, x, 1, **options) > x.size // 2
    plain_loop.assert_follows(scan, result, x, axis=1, **options)
    if "return_final" in options:
        # A streamed piece goes on from the final value.
        y, final = result
        ends = np.asarray(options.get("offsets", [0, y.shape[1]]))
        last = (ends[:-1] if "reverse" in options else ends[1:] - 1)[np.diff(ends) > 0]
        final = final.reshape(len(y), -1)[:, np.diff(ends) > 0]
        assert_identical(final.astype(y.dtype), y[:, last])
