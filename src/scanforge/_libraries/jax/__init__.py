"""JAX: its arrays, our primitives, and XLA's custom call."""
