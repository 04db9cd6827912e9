"""Derivatives of any order, written once for all array libraries."""
