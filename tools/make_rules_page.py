"""Write docs/rules.md from the rules' docstrings."""

from pathlib import Path

from greenflag.preflight.pages import rules_markdown

if __name__ == "__main__":
    page = Path(__file__).resolve().parents[1] / "docs" / "rules.md"
    page.write_text(rules_markdown(), encoding="utf-8")
