"""Paddle: its tensors and its autograd."""
