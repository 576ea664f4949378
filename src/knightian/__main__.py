"""`python -m knightian`."""

import sys

from knightian.cli import main

if __name__ == "__main__":
    sys.exit(main())
