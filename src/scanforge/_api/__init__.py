"""The public functions: they check their arguments and hand over to the engine."""
