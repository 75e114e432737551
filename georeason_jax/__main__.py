"""`python -m georeason_jax` is the `georeason` command."""

import sys

from georeason_jax.cli import main

sys.exit(main())
