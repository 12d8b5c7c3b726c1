"""What the manual points at exists."""

import re

import pytest

from tests.docs.manual import PAGES, ROOT, prose, read


def links(page):
    """The file and the anchor of each relative link."""
    for target in re.findall(r"\]\((?!https?:)(.+?)\)", prose(read(page))):
        name, _, anchor = target.partition("#")
        yield (((ROOT / page).parent / name).resolve() if name else ROOT / page), anchor


def anchors(path):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)", prose(read(path)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, "sample_data/README.md"])
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path)


def test_no_page_holds_the_marks_of_a_merge_conflict():
    assert [page for page in PAGES if re.search(r"^(<{7}|>{7}) ", read(page), re.MULTILINE)] == []


def test_the_readme_links_every_page():
    assert {ROOT / page for page in PAGES[1:]} <= {path for path, _ in links("README.md")}


def test_the_notebooks_that_pages_name_exist():
    named = {name for page in PAGES for name in re.findall(r"notebooks/([\w-]+\.ipynb)", read(page))}
    assert named == {path.name for path in ROOT.glob("notebooks/*.ipynb")}


def test_the_architecture_names_real_paths():
    named = re.findall(r"`([\w./]+(?:/\w*|\.py|\.js))`", read("docs/architecture.md"))
    assert len(named) > 20
    for name in named:
        assert (ROOT / name).exists() or any((ROOT / "tokenwin").rglob(name.rstrip("/"))), name
