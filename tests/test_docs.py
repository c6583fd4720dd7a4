"""The manual's examples, run as a reader would: save each file, then type each command."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import tenuto

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r'^```(python|ini|console)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL
)
VARIES = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|\d{4}-\d\d-\d\dT[\d:]{8}Z| in [\d.]+s")
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


async def type_in(processes, line):
    program, *words = shlex.split(line)
    if words[-1] == "&":
        kind, *flags = words[:-1]
        await (processes.server() if kind == "server" else processes.polling_worker(*flags))
        return ""
    command = [sys.executable, *([] if program == "python" else ["-m", program]), *words]
    done = subprocess.run(
        command, cwd=processes.folder, env=processes.env, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == done.stderr.startswith("Error:"), done.stderr
    return "".join(f"{printed.rstrip()}\n" for printed in (done.stdout + done.stderr).splitlines())


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=os.path.basename
)
async def test_examples(processes, page):
    processes.env.pop("PYTEST_ADDOPTS", None)
    for language, file, text in BLOCK.findall(page.read_text()):
        if language != "console":
            (processes.folder / file).write_text(text)
        else:
            for line, expected in COMMAND.findall(text):
                assert VARIES.sub("*", await type_in(processes, line)) == VARIES.sub("*", expected)


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]+)#?([^)]*)\)", page.read_text()):
            assert (page.parent / target).is_file(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
                assert anchor in [h.lower().replace(" ", "-") for h in headings], (page, anchor)


def test_every_public_name_loads():
    assert [getattr(tenuto, name).__name__ for name in dir(tenuto)] == sorted(tenuto.__all__)
