"""Binds programs to arrays: plans a call once, then allocates and launches."""
