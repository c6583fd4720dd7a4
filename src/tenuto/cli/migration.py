"""`tenuto domain migration`."""

import contextlib
import dataclasses
from collections.abc import Iterator

import click

from tenuto.cli import formats, output, queries, starts, tasklist, values
from tenuto.cli.session import Session

_LONG = "14d"

_Check = tuple[str, str]  # Its name, and what is wrong.


def _settings(old: Session, new: Session) -> Iterator[_Check]:
    here, there = old.describe_domain(), new.describe_domain()
    same = here.workflow_execution_retention_period == there.workflow_execution_retention_period
    yield "Retention", "" if same else "It differs."
    differing = sorted(key for key in here.data if there.data.get(key) != here.data[key])
    yield "Data and lanes", f"These differ: {', '.join(differing)}" if differing else ""


def _long_runs(old: Session) -> _Check:
    from tenuto.views import words

    found = queries.count(old, f"{queries.OPEN} AND StartTime < {values.time(_LONG) * 1000}")
    return "Long runs", f"{words.count(found, 'run')} open for over {_LONG}" if found else ""


def _attributes(old: Session, new: Session, wanted: list[str]) -> Iterator[_Check]:
    here, there = starts.attribute_types(old), starts.attribute_types(new)
    for entry in wanted:
        name, _, kind = entry.partition(":")
        kind = kind.lower() or here.get(name, "")
        lacking = [
            each.address for each, has in ((old, here), (new, there)) if has.get(name) != kind
        ]
        yield f"Attribute {name}", f"{lacking[0]} does not have it as {kind}." if lacking else ""


@click.command("migration/mi")
@click.option("--destination_domain", required=True)
@click.option("--destination_address", help="By default the same server.")
@click.option("--tasklist", "lists", multiple=True, help="Must have workers at the destination.")
@click.option("--search_attr", multiple=True, metavar="NAME:TYPE", help="Must exist on both sides.")
@formats.options
@click.pass_obj
def migration(
    old: Session,
    destination_domain: str,
    destination_address: str | None,
    lists: tuple[str, ...],
    search_attr: tuple[str, ...],
    print_json: bool,
    style: str | None,
) -> None:
    """Check that another domain could take over from this one. It changes nothing."""
    address = destination_address or old.address
    new = dataclasses.replace(old, address=address, domain=destination_domain)
    with contextlib.closing(new):
        checks = [*_settings(old, new), _long_runs(old)]
        checks += _attributes(old, new, values.split(search_attr))
        for name in values.split(lists):
            has_workers = tasklist.has_workers(new, name)
            checks.append((f"Task list {name}", "" if has_workers else "No worker polls it there."))
    records = [
        {"ValidationCheck": name, "ValidationResult": not wrong, "ValidationDetails": wrong}
        for name, wrong in checks
    ]
    if print_json:
        output.json_lines(records)
    elif style:
        formats.many(records, style)
    else:
        rows = [
            (name, output.toned("failed", "bad") if wrong else "passed", wrong)
            for name, wrong in checks
        ]
        output.table(["Check", "Result", "Why"], rows)
    if any(wrong for _, wrong in checks):
        raise click.ClickException(f"The domain {destination_domain} is not ready to take over.")
