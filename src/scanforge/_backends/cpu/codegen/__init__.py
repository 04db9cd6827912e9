"""Writes LLVM IR as text. Nothing here imports LLVM, so a cached kernel never needs it."""
