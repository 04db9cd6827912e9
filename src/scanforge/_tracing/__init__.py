"""Turns a user's `step` or `combine` into a graph, and that into walks or a scan operator."""
