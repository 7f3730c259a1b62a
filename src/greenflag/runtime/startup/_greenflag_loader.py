"""Imports the runtime by path, so that it works where greenflag is not installed."""

import importlib
import importlib.util
import os
import sys
from typing import Any

PACKAGE = "_greenflag_runtime"


def load(module: str) -> Any:
    if PACKAGE not in sys.modules:
        folder = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
        spec: Any = importlib.util.spec_from_file_location(PACKAGE, os.path.join(folder, "__init__.py"))
        sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[PACKAGE])
    return importlib.import_module(PACKAGE + "." + module)
