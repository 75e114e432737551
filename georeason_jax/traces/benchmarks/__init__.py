"""Public data sets, each with its own record and its traps."""
