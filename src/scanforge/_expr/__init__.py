"""Scalar expression graphs: what operators are written in and back ends translate."""
