"""The `tenuto` command. A command imports what it needs when it runs, so that help is quick."""

import io
import sys

from tenuto.cli.root import root


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A console may lack an id's letters.
    root(prog_name="tenuto")
