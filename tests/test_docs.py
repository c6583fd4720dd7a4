"""The manual's examples, run as a reader would: save each file, then type each command."""

import inspect
import operator
import os
import re
from annotationlib import Format
from pathlib import Path

import pytest

import tenuto
import tenuto.testing
from support.manual import follow

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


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


def test_the_reference_has_each_public_name_with_its_real_parameters():
    quoted = re.findall(r"`(await )?([\w.]+)(?:\((.*?)\))?`", (ROOT / "docs/sdk.md").read_text())
    public = {*tenuto.__all__, *(f"testing.{name}" for name in tenuto.testing.__all__)}
    assert public <= {name for _, name, _ in quoted}
    for awaited, name, listed in quoted:
        if listed and not name.startswith("workflow."):
            thing = operator.attrgetter(name)(tenuto)
            given = set(re.findall(r"\w+", listed))
            assert (
                given <= inspect.signature(thing, annotation_format=Format.STRING).parameters.keys()
            ), name
            assert bool(awaited) == inspect.iscoroutinefunction(thing), name
