"""`tenuto workflow`."""

import click

from tenuto.cli import flags
from tenuto.cli.workflow import (
    activities,
    attention,
    batch,
    controls,
    describing,
    following,
    history,
    listing,
    messages,
    replay,
    reset_batch,
    resets,
    starting,
)


@click.group("workflow/wf", cls=flags.Group)
def workflow() -> None:
    """Start, find, inspect and mend runs."""


for _command in (
    starting.start,
    starting.run,
    starting.signal_with_start,
    listing.list_page,
    listing.list_all,
    listing.scan,
    listing.count,
    listing.list_archived,
    attention.attention,
    describing.describe,
    describing.describe_id,
    history.show,
    history.show_id,
    following.observe,
    following.observe_id,
    describing.diagnose,
    messages.signal,
    messages.query,
    messages.query_types,
    messages.stack,
    messages.update,
    controls.pause,
    controls.resume,
    controls.cancel,
    controls.terminate,
    controls.restart,
    controls.refresh_tasks,
    resets.reset,
    reset_batch.reset_batch,
    batch.batch,
    replay.replay,
    activities.activity,
):
    workflow.add_command(_command)
