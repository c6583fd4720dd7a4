"""The flags that set up a domain, as the fields of a request."""

import json
from collections.abc import Callable
from typing import Any

import click

from tenuto.cli import flags, values

DAY_SECONDS = 86_400

_ARCHIVAL = values.Enum("disabled", "enabled")
_FIELDS = {
    "description": "description",
    "owner_email": "owner_email",
    "active_cluster": "active_cluster_name",
    "history_archival_status": "history_archival_status",
    "history_uri": "history_archival_uri",
    "visibility_archival_status": "visibility_archival_status",
    "visibility_uri": "visibility_archival_uri",
}

token_option = click.option("--security_token", "--st", default="", hidden=True)

cluster_options: Callable[[Any], Any] = flags.together(
    click.option("--active_cluster", "--ac", metavar="CLUSTER"),
    click.option("--active_clusters", "--acs", multiple=True, metavar="SCOPE.NAME:CLUSTER,..."),
    click.option("--active_clusters_json", "--acs-json", metavar="JSON"),
)

options: Callable[[Any], Any] = flags.together(
    click.option("--description", "--desc"),
    click.option("--owner_email", "--oe"),
    click.option(
        "--retention",
        "--rd",
        type=click.IntRange(0, 36500),
        metavar="DAYS",
        help="How long closed runs are kept. A new domain has 3. With 0, until they are archived.",
    ),
    click.option("--domain_data", "--dmd", multiple=True, metavar="KEY=VALUE,..."),
    click.option(
        "--domain_data_entry", multiple=True, metavar="KEY=VALUE", help="Its value may have commas."
    ),
    click.option("--clusters", "--cl", multiple=True, metavar="CLUSTER,..."),
    cluster_options,
    click.option(
        "--history_archival_status",
        "--has",
        type=_ARCHIVAL,
        help="Whether closed runs' histories are archived.",
    ),
    click.option("--history_uri", "--huri", help="By default the server's first --archive."),
    click.option(
        "--visibility_archival_status",
        "--vas",
        type=_ARCHIVAL,
        help="Whether `workflow listarchived` finds them.",
    ),
    click.option("--visibility_uri", "--vuri", help="Likewise."),
    token_option,
)


def _data(entries: list[str]) -> dict[str, str]:
    data = {}
    for entry in entries:
        key, has_value, value = entry.partition("=")
        if not (has_value and key.strip()):
            raise click.UsageError(f"Write domain data as KEY=VALUE, not as {entry!r}.")
        data[key.strip()] = value
    return data


def _placements(given: dict[str, Any]) -> list[tuple[str, str, str]]:
    """Each attribute's scope and name, and its cluster."""
    found = []
    for entry in values.split(given["active_clusters"]):
        attribute, _, cluster = entry.rpartition(":")
        scope, _, name = attribute.partition(".")
        if not (scope and name and cluster):
            raise click.UsageError(f"Write an active cluster as SCOPE.NAME:CLUSTER, not {entry!r}.")
        found.append((scope, name, cluster))
    if text := given["active_clusters_json"]:
        try:
            for scope, part in json.loads(text)["attributeScopes"].items():
                for name, info in part["clusterAttributes"].items():
                    found.append((scope, name, str(info["activeClusterName"])))
        except ValueError, LookupError, TypeError, AttributeError, RecursionError:
            raise click.UsageError(
                'Write --active_clusters_json as {"attributeScopes": {SCOPE: '
                '{"clusterAttributes": {NAME: {"activeClusterName": CLUSTER}}}}}.'
            ) from None
    return found


def active_clusters(given: dict[str, Any]) -> Any:
    from tenuto.wire import pb

    made = pb.ActiveClusters()
    scopes = made.active_clusters_by_cluster_attribute
    for scope, name, cluster in _placements(given):
        scopes[scope].cluster_attributes[name].active_cluster_name = cluster
    return made if scopes else None


def fields(given: dict[str, Any]) -> dict[str, Any]:
    """Only those whose flags are given."""
    clusters = [{"cluster_name": name} for name in values.split(given["clusters"])]
    days = given["retention"]
    made = {field: given[flag] for flag, field in _FIELDS.items()} | {
        "workflow_execution_retention_period": None
        if days is None
        else {"seconds": days * DAY_SECONDS},
        "data": _data([*values.split(given["domain_data"]), *given["domain_data_entry"]]) or None,
        "clusters": clusters or None,
        "active_clusters": active_clusters(given),
    }
    return {field: value for field, value in made.items() if value is not None}
