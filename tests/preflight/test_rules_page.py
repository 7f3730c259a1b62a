import re

import pytest

from greenflag.preflight.pages import rules_markdown
from greenflag.preflight.registry import all_rules
from support import ROOT


def test_the_rules_page_matches_the_docstrings():
    assert (ROOT / "docs/rules.md").read_text("utf-8") == rules_markdown(), "run tools/make_rules_page.py"


@pytest.mark.parametrize("rule", all_rules(), ids=lambda rule: rule.name)
def test_each_rule_has_a_summary_and_a_page(rule):
    assert re.fullmatch(r"[^\n|]+\.\n\n.{80,}", rule.page, re.DOTALL)
