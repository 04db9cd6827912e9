"""Compiles, loads and runs the generated code."""
