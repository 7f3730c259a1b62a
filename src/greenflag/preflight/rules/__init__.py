"""One file per rule. A rule's docstring is its page, and files that start with `_` are helpers."""
