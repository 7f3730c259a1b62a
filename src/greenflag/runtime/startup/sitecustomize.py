"""Python imports this at start-up in every process of a job, because its folder is on PYTHONPATH.

The script itself is therefore started as plain `python train.py`, and its children are protected too.
"""

import sys

# A job may start any Python, and one that is too old should at least stay quiet.
if sys.version_info >= (3, 6):
    from _greenflag_loader import load

    load("process").start()
