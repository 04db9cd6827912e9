"""The built-in scans: how each reads its operands, its operator and its derivative rule."""
