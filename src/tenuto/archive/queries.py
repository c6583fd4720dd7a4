"""A query of an archive: the language of any search, and the names of Cadence's S3 archive."""

from collections.abc import Callable, Sequence

from tenuto.env import DAY, MINUTE, SECOND
from tenuto.search import attributes, evaluation
from tenuto.search.attributes import LARGEST, Kind, Kinds, Value
from tenuto.search.query import All, Filter, Query, Test
from tenuto.wire import pb
from tenuto.wire.errors import BadRequest

_TYPE, _PRECISION = "WorkflowTypeName", "SearchPrecision"
_PRECISIONS = {"Day": DAY, "Hour": 60 * MINUTE, "Minute": MINUTE, "Second": SECOND}
_OWN: dict[str, Callable[[pb.WorkflowExecutionInfo], Value | None]] = {
    "WorkflowID": lambda info: info.workflow_execution.workflow_id,
    "RunID": lambda info: info.workflow_execution.run_id,
    "WorkflowType": lambda info: info.type.name,
    _TYPE: lambda info: info.type.name,
    "TaskList": lambda info: info.task_list,
    "CronSchedule": lambda info: info.cron_schedule or None,
    "IsCron": lambda info: int(info.is_cron),
    "ClusterAttributeScope": lambda info: _cluster(info).scope or None,
    "ClusterAttributeName": lambda info: _cluster(info).name or None,
    "StartTime": lambda info: info.start_time.ToNanoseconds(),
    "ExecutionTime": lambda info: info.execution_time.ToNanoseconds(),
    "ScheduledExecutionTime": lambda info: info.execution_time.ToNanoseconds(),
    "CloseTime": lambda info: info.close_time.ToNanoseconds(),
    "UpdateTime": lambda info: info.update_time.ToNanoseconds(),
    "CloseStatus": lambda info: info.close_status - 1,
    "ExecutionStatus": lambda info: info.execution_status - 1,
    "HistoryLength": lambda info: info.history_length,
    "NumClusters": lambda _: 1,
}


def _cluster(info: pb.WorkflowExecutionInfo) -> pb.ClusterAttribute:
    return info.active_cluster_selection_policy.cluster_attribute


class Wanted:
    """Its times are microseconds, and bound when a match closed."""

    def __init__(self, text: str, domain_id: str, kinds: Kinds) -> None:
        from tenuto.search import parser  # Lark takes a while to import.

        self._domain_id, self._kinds = domain_id, kinds
        query = parser.parse(text, {_TYPE: Kind.KEYWORD, _PRECISION: Kind.KEYWORD, **kinds})
        if query not in (Query(query.filter), Query(query.filter, "CloseTime")):
            raise BadRequest("An archive lists the latest to close first. Leave out ORDER BY.")
        parts = _widened(query.filter.parts if isinstance(query.filter, All) else [query.filter])
        self._filter = All(tuple(parts))
        self.workflow_id: str | None = None
        self.earliest, self.latest = 0, LARGEST
        for name, operator, values in (part for part in parts if isinstance(part, Test)):
            if (name, operator) == ("WorkflowID", "="):
                self.workflow_id = str(values[0])
            if name in ("StartTime", "CloseTime") and operator in ("=", ">", ">=", "between"):
                self.earliest = max(self.earliest, int(values[0]) // 1000)
            if name == "CloseTime" and operator in ("=", "<", "<=", "between"):
                self.latest = min(self.latest, int(values[-1]) // 1000)

    def has(self, info: pb.WorkflowExecutionInfo) -> bool:
        def values(name: str) -> Sequence[Value]:
            if name == "DomainID":
                return [self._domain_id]
            if name in _OWN:
                return [] if (value := _OWN[name](info)) is None else [value]
            if name not in info.search_attributes.indexed_fields or name not in self._kinds:
                return []
            data = info.search_attributes.indexed_fields[name].data
            return attributes.values(self._kinds[name], data)

        return evaluation.passes(self._filter, values)


def _widened(parts: Sequence[Filter]) -> Sequence[Filter]:
    """With a precision, a time stands for all of its day, hour, minute or second, in UTC."""
    given = [part for part in parts if isinstance(part, Test) and part.name == _PRECISION]
    if not given:
        return parts
    if given[0].operator != "=" or given[0].values[0] not in _PRECISIONS:
        raise BadRequest(f"{_PRECISION} must be one of {', '.join(_PRECISIONS)}.")
    nanos = _PRECISIONS[str(given[0].values[0])] * 1000

    def widen(part: Filter) -> Filter:
        match part:
            case Test("StartTime" | "CloseTime" as name, "=", (at,)):
                first = int(at) // nanos * nanos
                return Test(name, "between", (first, first + nanos - 1))
        return part

    return [widen(part) for part in parts if part not in given]
