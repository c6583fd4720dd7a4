"""The task lists that the server works on itself."""

from typing import NamedTuple


class Crew(NamedTuple):
    domain: str
    task_list: str
    module: str
    max_activities: int = 16  # On each node.


CREWS: list[Crew] = []
