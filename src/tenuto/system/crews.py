"""The task lists that the server works on itself."""

from typing import NamedTuple

from tenuto.core.builtin import BATCHER, SYSTEM
from tenuto.system import archive_requests
from tenuto.wire import batches, scans


class Crew(NamedTuple):
    domain: str
    task_list: str
    module: str
    max_activities: int = 16  # On each node.


CREWS = [
    Crew(SYSTEM, scans.TASK_LIST, "tenuto.system.scanner"),
    Crew(SYSTEM, archive_requests.TASK_LIST, "tenuto.system.archiver"),
    Crew(BATCHER, batches.TASK_LIST, "tenuto.system.batcher", max_activities=64),
]
