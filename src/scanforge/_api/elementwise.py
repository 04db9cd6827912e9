"""The public IEEE functions."""

from scanforge._api.capture import capturable
from scanforge._calls import predicates, spacing

isnan = capturable(predicates.isnan)
isinf = capturable(predicates.isinf)
isfinite = capturable(predicates.isfinite)
all_finite = capturable(predicates.all_finite)
nextafter = capturable(spacing.nextafter)
ulp_distance = capturable(spacing.ulp_distance)
