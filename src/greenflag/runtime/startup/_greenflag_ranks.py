"""Usage: python _greenflag_ranks.py nodes|rank SPEC.json"""

import sys

from _greenflag_loader import load

if __name__ == "__main__":
    sys.exit(load("ranks").main(*sys.argv[1:]))
