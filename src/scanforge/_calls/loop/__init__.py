"""`sf.scan`: its arguments, the shapes and types of its state, its plan, and the cache of those."""
