"""PyTorch: its tensors, its autograd, and the operators in its graphs."""
