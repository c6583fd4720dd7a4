"""The `tenuto` command. A command imports what it needs when it runs, so that help is quick."""

import sys

from tenuto.cli import flags
from tenuto.cli.root import root


def main() -> None:
    root(flags.normalize(root, sys.argv[1:]), prog_name="tenuto")
