"""A new scan, as the development page has it: the running sum of squares."""

from scanforge._api.capture import public_scan
from scanforge._definitions.unary import UnaryScan
from scanforge._derivatives.scan import SumRule
from scanforge._dtypes import at_least_float32
from scanforge._expr.graph import const
from scanforge._libraries.ranks.call import scan as across_ranks
from scanforge._operators.cumsum import Sum
from scanforge._operators.scan import ScanOperator


class SumOfSquares(ScanOperator):
    @property
    def state_type(self):
        return at_least_float32(self.dtype)

    def identity(self):
        return (const(0.0, self.state_type),)

    def lift(self, x):
        term = x[0].cast(self.state_type)
        return (term * term,)

    def start(self, initial):  # a sum already, so it is not squared
        return initial

    def combine(self, earlier, later):
        return (earlier[0] + later[0],)

    def finish(self, state):
        return (state,)


class SumOfSquaresRule(SumRule):
    """A sum's derivatives, with 2 x dx as the terms."""

    needed_inputs = slice(None)
    neutral = (0,)

    def is_linear(self, inputs):
        return False

    def push(self, ops, core, at, tangents):
        dx, initial = tangents
        terms = None if dx is None else 2 * at.values[0] * dx
        return super().push(ops, self._plain(core), at, (terms, initial))

    def pull(self, ops, core, at, cotangent):
        terms, initial = super().pull(ops, self._plain(core), at, cotangent)
        return 2 * at.values[0] * terms, initial

    def _plain(self, core):
        return core._replace(operator=Sum(self.state_type), outputs=(self.state_type,))


SQUARES = UnaryScan("cumsum_squares", SumOfSquares, SumOfSquaresRule, ["float"], identity=0)


# The signatures that would be in `_api/scans.py` and `distributed.py`, without types or text.
# fmt: off
@public_scan(SQUARES)
def cumsum_squares(
    x, /, axis=None, *, dim=None, dtype=None, reverse=False, exclusive=False, include_initial=False,
    initial=None, return_final=False, where=None, segments=None, offsets=None, out=None,
):
    return locals()
# fmt: on


def distributed_cumsum_squares(x, /, axis=None, *, group=None, **options):
    return across_ranks("cumsum_squares", SQUARES.named(x, axis, group=group, **options))
