"""Turns a user's Python function into a scan operator."""

from scanforge._tracing.custom import custom_operator

__all__ = ["custom_operator"]
