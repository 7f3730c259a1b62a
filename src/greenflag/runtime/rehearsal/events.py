"""What a rehearsal did and changed, kept for its report."""

import json
import os
from typing import Dict, List

from ..spec import Spec


def record(spec: Spec, kind: str, text: str) -> None:
    with open(spec.private("rehearsal.jsonl"), "a", encoding="utf-8") as file:
        file.write(json.dumps([kind, text]) + "\n")


def read(spec: Spec) -> Dict[str, List[str]]:
    """The distinct texts of each kind, in order."""
    events: Dict[str, List[str]] = {}
    if os.path.exists(spec.private("rehearsal.jsonl")):
        with open(spec.private("rehearsal.jsonl"), encoding="utf-8") as file:
            for kind, text in map(json.loads, file):
                if text not in events.setdefault(kind, []):
                    events[kind].append(text)
    return events
