"""`tenuto admin dlq`: the workflows that this cluster could not take from another."""

import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import click

from tenuto.cli import flags, formats, output, terminal, values
from tenuto.cli.session import Session

if TYPE_CHECKING:
    from tenuto.wire.replication import DeadLetter

_NONE = "There are no dead letters."


@click.group("dlq", cls=flags.Group)
def dlq() -> None:
    """See and settle the workflows that this cluster could not take from another."""


def _check_type(_: click.Context, __: click.Parameter, kind: str | None) -> None:
    if kind == "domain":
        raise click.ClickException(
            "Domains have no such queue: one that is refused is sent again until it is taken. "
            "`tenuto cluster replication` shows why."
        )


_type_option = click.option(
    "--dlq_type",
    "--dt",
    type=values.Word("history", "domain"),
    callback=_check_type,
    expose_value=False,
    hidden=True,
)
_choice: Callable[[Any], Any] = flags.together(
    click.option("--source_cluster", "source", metavar="CLUSTER", help="By default every other."),
    click.option("--last_message_id", "--lm", "last", type=click.IntRange(0), help="Up to it."),
    flags.refused("--shards", reason="There is one queue for each source cluster."),
    _type_option,
)


def _counts(session: Session) -> dict[str, int]:
    from tenuto.wire import methods
    from tenuto.wire.messages import Empty

    found = session.call(methods.REPLICATION, Empty())
    dead = {feed.source: feed.dead for feed in found.feeds if feed.target == found.here}
    return {each.name: dead.get(each.name, 0) for each in found.clusters if each.name != found.here}


def _letters(
    session: Session, source: str | None, last: int | None
) -> Iterator[tuple[str, DeadLetter]]:
    from tenuto.wire import methods
    from tenuto.wire.replication import AskDeadLetters

    def of(name: str) -> Iterator[DeadLetter]:
        ask = AskDeadLetters(name)
        while page := session.call(methods.DEAD_LETTERS, ask):
            yield from page
            ask.after = page[-1]

    for name in _counts(session) if source is None else [source]:
        for letter in itertools.takewhile(lambda each: last is None or each.id <= last, of(name)):
            yield name, letter


def _show(records: Iterator[formats.Record], print_json: bool, style: str | None) -> bool:
    """Says whether it has, which it does only for scripts."""
    if print_json:
        output.json_lines(records)
    elif style:
        formats.many(records, style)
    return bool(print_json or style)


@dlq.command("count/c")
@_type_option
@click.option("--force", is_flag=True, expose_value=False, hidden=True)  # Counts are never cached.
@formats.options
@click.pass_obj
def count(session: Session, print_json: bool, style: str | None) -> None:
    """Count the dead letters from each cluster."""
    counts = _counts(session).items()
    if not _show(({"SourceCluster": name, "Count": n} for name, n in counts), print_json, style):
        rows = [(name, str(n)) for name, n in counts]
        output.table(["From", "Dead letters"], rows, empty="This server knows no other cluster.")


@dlq.command("read/r")
@_choice
@click.option("--max_message_count", "--mmc", "most", type=values.COUNT, help="By default all.")
@formats.options
@click.pass_obj
def read(
    session: Session,
    source: str | None,
    last: int | None,
    most: int | None,
    print_json: bool,
    style: str | None,
) -> None:
    """List the dead letters, the oldest of each cluster first."""
    records: Iterator[formats.Record] = (
        {
            "TaskID": letter.id,
            "Time": output.moment(letter.id),
            "SourceCluster": name,
            "DomainName": letter.domain,
            "DomainID": letter.domain_id,
            "WorkflowID": letter.workflow_id,
            "RunID": letter.run_id.strip("-"),
            "Cause": letter.cause,
        }
        for name, letter in itertools.islice(_letters(session, source, last), most or None)
    )
    if not _show(records, print_json, style):
        rows = (
            (
                str(each["TaskID"]),
                each["Time"],
                each["SourceCluster"],
                each["DomainName"] or each["DomainID"],
                each["WorkflowID"],
                each["Cause"],
            )
            for each in records
        )
        output.table(["Id", "Since", "From", "Domain", "Workflow", "Cause"], rows, empty=_NONE)


def _settle(session: Session, letters: list[tuple[str, DeadLetter]], *, merge: bool) -> None:
    from tenuto.views import words
    from tenuto.wire import methods
    from tenuto.wire.errors import ApiError
    from tenuto.wire.replication import SettleDeadLetter

    done = 0
    with terminal.progress("Merging" if merge else "Purging", lambda: len(letters)) as advance:
        for source, letter in letters:
            try:
                session.call(methods.SETTLE_DEAD_LETTER, SettleDeadLetter(source, letter, merge))
                done += 1
            except ApiError as error:
                output.note(f"{letter.workflow_id}, from {source}: {error}")
            advance(1)
    output.say(f"{'Merged' if merge else 'Purged'} {words.count(done, 'dead letter')}.")
    if left := len(letters) - done:
        raise click.ClickException(f"The queue still has {words.count(left, 'dead letter')}.")


@dlq.command("merge/m")
@_choice
@click.pass_obj
def merge(session: Session, source: str | None, last: int | None) -> None:
    """Fetch those workflows again. One that still cannot be taken stays in the queue."""
    _settle(session, list(_letters(session, source, last)), merge=True)


@dlq.command("purge/p")
@_choice
@terminal.yes_option
@click.pass_obj
def purge(session: Session, source: str | None, last: int | None, yes: bool) -> None:
    """Forget dead letters, and leave this cluster's copies of those workflows out of date."""
    from tenuto.views import words

    if letters := list(_letters(session, source, last)):
        some = words.count(len(letters), "dead letter")
        terminal.confirm(f"purge {some}, and leave those workflows out of date here", yes)
    _settle(session, letters, merge=False)
