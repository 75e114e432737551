"""The same as `georeason train`."""

import sys

from georeason_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
