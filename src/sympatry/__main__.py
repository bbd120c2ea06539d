"""`python -m sympatry`."""

import sys

from sympatry.cli import main

if __name__ == "__main__":
    sys.exit(main())
