"""`python -m sympatry`."""

import sys

from sympatry.cli import program

if __name__ == "__main__":
    sys.exit(program())
