"""Usage: python _greenflag_launch.py SPEC.json"""

import sys

from _greenflag_loader import load

if __name__ == "__main__":
    sys.exit(load("launcher").main(sys.argv[1]))
