"""The public IEEE functions."""

import functools
from collections.abc import Iterator, ValuesView
from typing import Any

from scanforge._api.capture import capturable
from scanforge._calls import predicates, spacing
from scanforge._libraries.paddle.static import with_source_kept

isnan = capturable(predicates.isnan)
isinf = capturable(predicates.isinf)
isfinite = capturable(predicates.isfinite)
nextafter = capturable(spacing.nextafter)
ulp_distance = capturable(spacing.ulp_distance)
_all_finite = capturable(predicates.all_finite)


@with_source_kept
@functools.wraps(_all_finite)
def all_finite(arrays: Any, /) -> Any:
    # An iterator can be read only once, and where the call goes depends on its arrays.
    return _all_finite(list(arrays) if isinstance(arrays, (Iterator, ValuesView)) else arrays)
