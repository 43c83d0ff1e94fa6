"""If one of these fails, read the difference, and run `python -m tests.manual`."""

import re

import pytest

from flowstate.allowances import ALLOWANCES
from tests import manual, reference


def test_the_command_reference_is_current():
    assert manual.REFERENCE.read_text() == manual.reference()


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)
def test_examples_print_what_the_page_shows(page, tmp_path):
    assert manual.with_real_output(page, tmp_path) == page.read_text()


def test_the_python_reference_is_current():
    assert reference.PAGE.read_text() == reference.Reference().text()


def test_every_allowance_is_documented():
    text = (manual.ROOT / "docs/safety.md").read_text()
    assert [name for name in ALLOWANCES if f"`{name}" not in text] == []


def test_links_lead_to_pages_and_the_readme_lists_them_all():
    pages = set(manual.ROOT.glob("docs/*.md"))
    for page in [*pages, manual.ROOT / "README.md"]:
        linked = {
            (page.parent / link).resolve() for link in re.findall(r"\]\(([\w/-]+\.md)", page.read_text())
        }
        assert linked == pages if page.name == "README.md" else linked <= pages
