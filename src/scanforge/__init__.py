"""Fast, accurate and repeatable prefix scans and IEEE functions."""

__version__ = "0.1.0"
