"""The `cadence` CLI's habits: commands have aliases, and a long flag may have a single dash."""

from collections.abc import Sequence
from typing import Any

import click


class Group(click.Group):
    """A command named `domain/d` answers to both names."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.aliases: dict[str, str] = {}

    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        cmd.name, *aliases = (name or cmd.name or "").split("/")
        self.aliases |= dict.fromkeys(aliases, cmd.name)
        super().add_command(cmd)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return self.commands.get(self.aliases.get(cmd_name, cmd_name))


def seconds(text: str) -> float:
    """A flag's duration: `90`, `90s` or `1h30m`."""
    from tenuto.wire.values import parse_span

    text = text.lower().replace(" ", "")
    return (
        parse_span(f"{text}s" if text[-1:].isdigit() and not any(map(str.isalpha, text)) else text)
        / 1e6
    )


def normalize(command: click.Command, words: Sequence[str]) -> list[str]:
    """Give flags such as `-tl` their second dash, which click needs. Values stay as they are."""
    result, is_value = [], False
    for word in words:
        if is_value:
            is_value = False
        elif word.startswith("-"):
            name, has_value, _ = word.partition("=")
            options = {opt: p for p in command.params for opt in p.opts if opt.startswith("-")}
            if f"-{name}" in options:
                name, word = f"-{name}", f"-{word}"
            is_value = not has_value and not getattr(options.get(name), "is_flag", True)
        elif isinstance(command, Group):
            command = command.get_command(click.Context(command), word) or command
        result.append(word)
    return result
