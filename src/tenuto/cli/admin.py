"""`tenuto admin`. Where Cadence reads its database, these commands call the API."""

from typing import TYPE_CHECKING

import click

from tenuto.cli import (
    database,
    dead_letters,
    domain,
    flags,
    importing,
    output,
    tasklist,
    values,
    workflow,
)
from tenuto.cli.session import Session

if TYPE_CHECKING:
    from tenuto.wire import pb


@click.group("admin/adm", cls=flags.Group)
def admin() -> None:
    """Change what all domains share."""


admin.lacks(
    "shard/shar history_host/hist kafka/ka elasticsearch/es isolation-groups/ig "
    "queue/q async-wf-queue/aq config/c",
    "This server has no such part to administer. See `tenuto admin --help` for what it has.",
)


@click.group("cluster/cl", cls=flags.Group)
def cluster() -> None:
    """Describe the cluster, or add a search attribute."""


cluster.lacks(
    "failover/fo failover_fast/fof rebalance/rb",
    "Move each domain with `tenuto domain failover`. `tenuto domain list` shows them.",
)


@cluster.command("add-search-attr/asa")
@click.option("--search_attr_key", "name", required=True)
@click.option("--search_attr_type", "kind", type=values.ATTRIBUTE_TYPE, required=True)
@flags.refused("--security_token", "--st", reason="This server takes tokens by --jwt.")
@click.pass_obj
def add_search_attribute(session: Session, name: str, kind: pb.IndexedValueType) -> None:
    """Add a search attribute. Its type cannot be changed afterwards."""
    from tenuto.wire import admin as messages

    request = messages.AddSearchAttributeRequest(search_attribute={name: kind})
    session.call(messages.ADD_SEARCH_ATTRIBUTE, request)
    output.say(f"Search attribute {name} is added, of type {values.ATTRIBUTE_TYPE.word(kind)}.")


@cluster.command("describe/d/desc")
@output.json_option
@click.pass_obj
def describe(session: Session, print_json: bool) -> None:
    """Show the server's store, and the client versions that it knows."""
    from tenuto.wire import admin as messages

    method = messages.DESCRIBE_CLUSTER
    found = session.call(method, method.request.parse(b""))
    if print_json:
        output.json_lines([found])
        return
    output.facts(
        [
            ("Address", session.address),
            ("Store", found.persistence_info["historyStore"].backend),
            *((s.key, s.value) for s in found.persistence_info["visibilityStore"].settings),
            ("Go features", found.supported_client_versions.go_sdk),
            ("Java features", found.supported_client_versions.java_sdk),
        ]
    )


@click.group("domain/d", cls=flags.Group)
def domains() -> None:
    """The same as `tenuto domain`."""


domains.borrow(domain.domain, "list", "register", "update", "describe", "deprecate", "delete")


@domains.command("getdomainidorname/getdn")
@click.option("--domain_id", default="")
@click.pass_obj
def id_or_name(session: Session, domain_id: str) -> None:
    """Print the name of the domain with an id, or else the id of --domain."""
    found = session.describe_domain(domain_id)
    output.say(found.name if domain_id else found.id)


@click.group("tasklist/tl", cls=flags.Group)
def task_lists() -> None:
    """The same as `tenuto tasklist`."""


task_lists.borrow(tasklist.tasklist, "list", "describe")
task_lists.lacks("update-partition/up", "This server never splits a task list into partitions.")


@click.group("workflow/wf", cls=flags.Group)
def workflows() -> None:
    """The same as `tenuto workflow`."""


workflows.borrow(workflow.workflow, "show", "describe", "refresh-tasks")
workflows.add_command(database.fix_corruption)
workflows.lacks(
    "delete/del",
    "A run is deleted when its retention ends. To end it, use `tenuto workflow terminate`.",
)

for _group in (cluster, database.database, dead_letters.dlq, domains, task_lists, workflows):
    admin.add_command(_group)
admin.add_command(importing.import_domain)
