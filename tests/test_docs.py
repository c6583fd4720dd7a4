"""The manual's examples, run as a reader would: save each file, then type each command."""

import os
import re
from pathlib import Path

import pytest

import tenuto
from support.manual import follow

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```console" in page.read_text()], ids=os.path.basename
)
async def test_examples(processes, page):
    await follow(processes, page)


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]+)#?([^)]*)\)", page.read_text()):
            assert (page.parent / target).is_file(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
                assert anchor in [h.lower().replace(" ", "-") for h in headings], (page, anchor)


def test_every_public_name_loads():
    assert [getattr(tenuto, name).__name__ for name in dir(tenuto)] == sorted(tenuto.__all__)
