"""The flags that say what to start, which `workflow start` and `schedule create` share."""

import json
import re
from collections.abc import Callable
from typing import Any

import click

from tenuto.cli import flags, inputs, output, values
from tenuto.cli.session import Session

_RETRY = ("attempts", "expiration", "interval", "backoff", "max_interval")


def span_option(*names: str, help: str, **settings: Any) -> Callable[[Any], Any]:
    return click.option(*names, type=values.SPAN, help=help, **settings)


def options(*, timeout: str | None, interval: int, backoff: float) -> Callable[[Any], Any]:
    """The two commands have different defaults."""
    return flags.together(
        click.option("--workflow_type", "--wt", required=True, help="The workflow's name."),
        click.option("--tasklist", "--tl", default="default", show_default=True),
        span_option(
            "--execution_timeout",
            "--et",
            default=timeout,
            show_default=bool(timeout) or "none",
            help="For the whole run. Any span may also be written as in 1h30m.",
        ),
        span_option("--decision_timeout", "--dt", default="10", show_default=True, help=""),
        inputs.options,
        click.option("--memo_key", default="", help="Keys, with space between."),
        click.option("--memo", metavar="JSON", help="A value for each key."),
        click.option("--memo_file", type=inputs.FILE),
        click.option("--search_attr_key", default="", help="Attributes, with | between."),
        click.option("--search_attr_value", default="", help="A value or JSON array for each."),
        click.option("--retry_attempts", type=values.COUNT, help="Tries in all."),
        span_option("--retry_expiration", help="How long to go on trying."),
        span_option("--retry_interval", default=str(interval), show_default=True, help=""),
        click.option(
            "--retry_backoff",
            type=click.FloatRange(1),
            metavar="FACTOR",
            default=backoff,
            show_default=True,
        ),
        span_option("--retry_max_interval", help=""),
    )


def is_given(name: str) -> bool:
    source = click.get_current_context().get_parameter_source(name)
    return source is click.core.ParameterSource.COMMANDLINE


def _retry_policy(given: dict[str, Any]) -> dict[str, Any] | None:
    from tenuto.wire.values import FOREVER, duration

    if not any(is_given(f"retry_{name}") for name in _RETRY):
        return None
    attempts, expiration, interval, backoff, longest = (given[f"retry_{n}"] for n in _RETRY)
    if attempts is None and not expiration:
        raise click.UsageError("Say when retries end, with --retry_attempts or --retry_expiration.")
    expiration = expiration or (0 if attempts else FOREVER)
    return {
        "maximum_attempts": attempts,
        "expiration_interval": duration(expiration) if expiration else None,
        "initial_interval": duration(interval),
        "backoff_coefficient": backoff,
        "maximum_interval": duration(longest) if longest else None,
    }


def _attribute(text: str, kind: str) -> object:
    """By the attribute's type, so that the keyword 007 is not taken for a number."""
    from tenuto.wire.values import to_datetime

    if text.startswith("[") and isinstance(items := _json_or_text(text), list):
        return [_attribute(item, kind) if isinstance(item, str) else item for item in items]
    if kind == "datetime":
        return to_datetime(values.time(text)).isoformat()
    if kind == "int" and re.fullmatch(r"[+-]?[0-9]{1,19}", text):
        return int(text)
    return text if kind in ("string", "keyword") else _json_or_text(text.lower())


def _json_or_text(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return text


def attribute_types(session: Session) -> dict[str, str]:
    from tenuto.wire import methods, pb

    known = session.call(methods.SEARCH_ATTRIBUTES, pb.GetSearchAttributesRequest()).keys
    return {name: values.ATTRIBUTE_TYPE.word(known[name]) for name in sorted(known)}


def _search_attributes(session: Session, names: str, texts: str) -> dict[str, Any]:
    keys, found = ([part.strip() for part in each.split("|") if each] for each in (names, texts))
    fields = inputs.fields(keys, [text.encode() for text in found], "--search_attr_key")
    kinds = attribute_types(session) if keys else {}
    for key, text in zip(keys, found, strict=True):
        try:
            fields[key]["data"] = json.dumps(_attribute(text, kinds.get(key, "string"))).encode()
        except ValueError as error:
            raise click.UsageError(f"Search attribute {key} has a bad value: {error}.") from None
    return fields


def fields(session: Session, given: dict[str, Any]) -> dict[str, Any]:
    """Those that a start request and a schedule's action have in common."""
    from tenuto.wire.values import FOREVER, duration

    notes = inputs.json_values("--memo", given["memo"], given["memo_file"])
    memo = inputs.fields(given["memo_key"].split(), notes, "--memo_key")
    timeout = given["execution_timeout"]
    made = {
        "workflow_type": {"name": given["workflow_type"]},
        "task_list": {"name": given["tasklist"]},
        "input": inputs.payload(given["text"], given["path"]),
        "execution_start_to_close_timeout": duration(FOREVER if timeout is None else timeout),
        "task_start_to_close_timeout": duration(given["decision_timeout"]),
        "retry_policy": _retry_policy(given),
        "memo": {"fields": memo} if memo else None,
    }
    if indexed := _search_attributes(session, given["search_attr_key"], given["search_attr_value"]):
        made["search_attributes"] = {"indexed_fields": indexed}
    return made


def warn_if_unserved(session: Session, task_list: str) -> None:
    from tenuto.cli import tasklist
    from tenuto.wire import methods

    if tasklist.ask(session, task_list, "decision").pollers:
        return
    where = session.call(methods.WHERE, session.domain)
    if where.active == [where.cluster]:  # Or the run may be in a cluster that has workers.
        output.note(f"No worker polls the task list {task_list} yet, so the run waits for one.")
