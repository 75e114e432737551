"""The same as `georeason eval`."""

import sys

from georeason_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["eval", *sys.argv[1:]]))
