"""The optax loop and its checkpoints."""
