"""The store of step states, and states exported elsewhere."""
