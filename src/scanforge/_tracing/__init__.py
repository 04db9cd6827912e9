"""Turns a user's `step` or `combine` into a graph, and that into walks or a scan operator."""

from scanforge._tracing.custom import custom_operator

__all__ = ["custom_operator"]
