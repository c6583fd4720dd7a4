"""The `cadence` CLI's habits: commands have aliases, and a long flag may have a single dash."""

from collections.abc import Callable, Sequence
from typing import Any

import click


class Group(click.Group):
    """A command named `domain/d` answers to both names."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.aliases: dict[str, str] = {}
        self.absent: dict[str, str] = {}

    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        cmd.name, *aliases = (name or cmd.name or "").split("/")
        self.aliases |= dict.fromkeys(aliases, cmd.name)
        super().add_command(cmd)

    def borrow(self, other: Group, *names: str) -> None:
        """Offer another group's commands here too; by default all of them."""
        for name in names or other.commands:
            self.add_command(other.commands[name], "/".join(other.spellings(name)))

    def lacks(self, names: str, reason: str) -> None:
        """Commands of `cadence` that get an explanation instead of "no such command"."""
        self.absent |= dict.fromkeys(names.replace("/", " ").split(), reason)

    def spellings(self, name: str) -> list[str]:
        return [name, *(alias for alias, meant in self.aliases.items() if meant == name)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return self.commands.get(self.aliases.get(cmd_name, cmd_name))

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] in self.absent and not ctx.resilient_parsing:
            raise click.ClickException(self.absent[args[0]])
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = [
            (", ".join(self.spellings(name)), command.get_short_help_str(200))
            for name, command in self.commands.items()
        ]
        with formatter.section("Commands"):
            formatter.write_dl(rows)


def together[F: Callable[..., Any]](*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several options as one decorator."""

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def refused[F: Callable[..., Any]](
    *names: str, reason: str, envvar: str | None = None
) -> Callable[[F], F]:
    """A flag of `cadence` that cannot be honoured, and must not pass as if it were."""

    def refuse(context: click.Context, _: click.Parameter, value: str | None) -> None:
        if value and not context.resilient_parsing:
            also = f" and {envvar}" if envvar else ""
            raise click.ClickException(f"{reason} Leave out {names[0]}{also}.")

    return click.option(*names, envvar=envvar, callback=refuse, expose_value=False, hidden=True)


def _options(command: click.Command) -> dict[str, click.Option]:
    options = [each for each in command.params if isinstance(each, click.Option)]
    return {name: each for each in options for name in (*each.opts, *each.secondary_opts)}


def _switch(option: click.Option, name: str, value: str) -> list[str]:
    """Go's spelling of a switch, as in `--open=true`."""
    is_on = click.BOOL.convert(value, option, None)
    return [name] if is_on else option.secondary_opts[:1]


def normalize(root: click.Command, words: Sequence[str]) -> list[str]:
    """Spell flags as click needs them, with the shared ones first. Values stay as they are."""
    command, shared, rest = root, _options(root), iter(words)
    first: list[str] = []
    others: list[str] = []
    wants_help = False
    for word in rest:
        if word == "--":
            others += [word, *rest]
        elif word.startswith("-") and word.strip("-"):
            name, has_value, value = word.lstrip("-").partition("=")
            name = f"-{name}" if len(name) == 1 else f"--{name}"
            own = _options(command).get(name)
            option = own or shared.get(name)
            into = first if option and (command is root or not own) else others
            if option is None:
                into.append(name)
            elif option.is_flag:
                into += _switch(option, name, value) if has_value else [name]
            elif (given := value if has_value else next(rest, None)) is None:
                others.append(name)  # Last, so that click says what it lacks.
            else:
                into += [name, given]
        elif isinstance(command, Group) and word in ("help", "h"):
            wants_help = True
        else:
            if isinstance(command, Group):
                command = command.get_command(click.Context(command), word) or command
            others.append(word)
    return first + others + ["--help"] * wants_help
