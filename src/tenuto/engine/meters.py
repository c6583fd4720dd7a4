"""What the engine counts. A metric has Cadence's name if it means the same, and else `tenuto_`.

What befalls a run is counted when its commit has landed, in the cluster where it happened.
"""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, cast

from tenuto.core.domains import Domain
from tenuto.core.run import News, Run
from tenuto.engine.domains import Domains
from tenuto.engine.task_list import Grant, TaskList
from tenuto.env import SECOND, Clock
from tenuto.metrics.series import LATENCIES, Counter, Histogram, Labels, Series
from tenuto.store.protocol import Store, StoreError
from tenuto.wire import errors, pb
from tenuto.wire.limits import KIB

TASK_LIST = ("domain", "tasklist", "tasklistType")

type Report = tuple[Labels, tuple[News, ...], int, int, int]
"""A run's labels and news; and its close status, its events and their bytes."""

_STICKY = "__sticky__"
_REFUSALS: dict[type, tuple[str, str]] = {
    errors.BadRequest: ("bad_request", "were wrong"),
    errors.AccessDenied: ("unauthorized", "were refused for their token"),
    errors.ServiceBusy: ("service_busy", "were refused for load or by a rate limit"),
    errors.NotFound: ("entity_not_exists", "named something that is not there"),
    errors.AlreadyCompleted: ("workflow_execution_already_completed", "named a closed run"),
    errors.WorkflowExists: ("execution_already_started", "found their workflow id in use"),
    errors.DomainExists: ("domain_already_exists", "found their domain's name in use"),
    errors.CancelAlreadyRequested: ("cancellation_already_requested", "cancelled a run again"),
    errors.QueryFailed: ("query_failed", "asked what the workflow could not answer"),
    errors.LimitExceeded: ("limit_exceeded", "went beyond a limit"),
    errors.DomainNotActive: ("domain_not_active", "another cluster has to serve"),
    errors.DeadlineExceeded: ("context_timeout", "ran out of time"),
}
_WATCHED = (errors.BadRequest, errors.AccessDenied, errors.ServiceBusy, errors.DeadlineExceeded)
_CLOSES: dict[int, tuple[str, str]] = {
    pb.WORKFLOW_EXECUTION_CLOSE_STATUS_COMPLETED: ("workflow_success", "completed"),
    pb.WORKFLOW_EXECUTION_CLOSE_STATUS_FAILED: ("workflow_failed", "failed"),
    pb.WORKFLOW_EXECUTION_CLOSE_STATUS_CANCELED: ("workflow_cancel", "were cancelled"),
    pb.WORKFLOW_EXECUTION_CLOSE_STATUS_TERMINATED: ("workflow_terminate", "were terminated"),
    pb.WORKFLOW_EXECUTION_CLOSE_STATUS_TIMED_OUT: ("workflow_timeout", "timed out"),
    pb.WORKFLOW_EXECUTION_CLOSE_STATUS_CONTINUED_AS_NEW: ("workflow_continued_as_new", "continued"),
}
_TROUBLES: dict[News, tuple[str, str]] = {
    "decision failed": ("failed_decisions", "Decisions that failed or were rejected."),
    "activity failed": ("tenuto_activity_failures_total", "Attempts at activities that failed."),
    "schedule_to_start": ("schedule_to_start_timeout", "Tasks that no worker took in time."),
    "start_to_close": ("start_to_close_timeout", "Tasks that no worker finished in time."),
    "schedule_to_close": ("schedule_to_close_timeout", "Activities that took too long in all."),
    "heartbeat": ("heartbeat_timeout", "Attempts at activities whose worker went silent."),
}


def _latency(name: str, meaning: str, *labels: str) -> Histogram:
    return Histogram(name, meaning, labels, LATENCIES, SECOND)


class Calls:
    """Those of clients and of other clusters. One that a node passes on counts where it came in."""

    def __init__(self) -> None:
        total = self.total = Counter("cadence_requests", "Calls.", ("domain", "operation"))
        self.latency = _latency("cadence_latency", "How long calls took.", "operation", "waits")
        faults = total.part("cadence_errors", "Calls that failed by the server's fault.")
        self._by_path: dict[str, Labels] = {}
        self._by_kind: dict[type, Counter] = {errors.Internal: faults, errors.Unavailable: faults}
        for kind, (name, did) in _REFUSALS.items():
            named = (f"cadence_errors_{name}", f"Calls that {did}.")
            is_watched = kind in _WATCHED  # The others have no series until they happen.
            self._by_kind[kind] = (
                total.part(*named) if is_watched else Counter(*named, total.labels)
            )
        self.all: list[Series] = [total, self.latency, *dict.fromkeys(self._by_kind.values())]

    def ended(
        self, path: str, waits: bool, domain: Domain | None, took: int, failure: type | None
    ) -> None:
        if (timed := self._by_path.get(path)) is None:
            timed = self._by_path[path] = (path.rpartition("/")[2], str(waits).lower())
        self.total.add(labels := (domain.name if domain else "", timed[0]))
        self.latency.observe(timed, took)
        if failure and failure is not errors.CloseRefused:  # Which is a step of the protocol.
            known = next((each for each in failure.__mro__ if each in self._by_kind), None)
            self._by_kind[known or errors.BadRequest].add(labels)


class Meters:
    def __init__(self, clock: Clock, domains: Domains) -> None:
        self.calls = Calls()
        self._clock = clock
        self._domains = domains

        self._asked = Counter("persistence_requests", "Reads and commits.", ("operation",))
        self._failed = self._asked.part("persistence_errors", "Those that the store failed.")
        self._took = _latency("persistence_latency", "How long they took.", "operation")

        labels = ("domain", "tasklist", "workflowType")
        started = Counter("workflow_started_count", "Runs that were started.", labels)
        self._closes = {
            status: started.part(name, f"Runs that {did}.")
            for status, (name, did) in _CLOSES.items()
        }
        self._news = {news: started.part(*named) for news, named in _TROUBLES.items()}
        self._news["started"] = started
        counts, sizes = [10, 30, 100, 1000, 10_000, 50_000], [KIB << n for n in range(2, 18, 2)]
        self._events = Histogram("history_count", "The events of a closed run.", labels[:1], counts)
        self._bytes = Histogram("history_size", "Their bytes.", labels[:1], sizes)

        self._given = Counter("poll_success_per_tl", "Tasks that workers took.", TASK_LIST)
        self._direct = self._given.part("poll_success_sync_per_tl", "Those that did not wait.")
        self._waited = _latency("asyncmatch_latency_per_tl", "The others' waits.", *TASK_LIST)

        self.wakeups = _latency("tenuto_wakeup_delay_seconds", "How late timers and timeouts were.")
        self.wakeups.row(())
        self.archived = Counter("archiver_upload_success", "Runs that were archived.", ("domain",))
        self.archive_errors = self.archived.part(
            "tenuto_archive_errors_total", "Attempts at archiving that failed."
        )
        self.all: list[Series] = [
            *self.calls.all,
            *(self._asked, self._failed, self._took),
            *self._news.values(),
            *self._closes.values(),
            *(self._events, self._bytes),
            *(self._given, self._direct, self._waited),
            *(self.wakeups, self.archived, self.archive_errors),
        ]

    def report(self, domain_id: str, run: Run) -> Report:
        """Take a run's news as it is sealed. It may have changed again by the commit's end."""
        facts, news, run.news = run.facts, run.news, ()
        labels = (self._domains.by_id[domain_id].name, facts.task_list, facts.workflow_type)
        size = run.live.history_bytes + (
            run.events.ByteSize() if facts.status and run.events else 0
        )
        return labels, news, facts.status, facts.next_event_id - 1, size

    def committed(self, reports: Iterable[Report]) -> None:
        for labels, news, status, events, size in reports:
            for each in news:
                if each != "closed":
                    self._news[each].add(labels)
                elif status:
                    self._closes[status].add(labels)
                    self._events.observe(labels[:1], events)
                    self._bytes.observe(labels[:1], size)

    def labels_of(self, queue: str, list_kind: int) -> Labels:
        domain_id, kind, name = queue.split("/", 2)
        domain = self._domains.by_id.get(domain_id)
        is_sticky = list_kind == pb.TASK_LIST_KIND_STICKY  # Each worker has one of its own.
        return domain.name if domain else "", _STICKY if is_sticky else name, kind

    def granted(self, task_list: TaskList, grants: Iterable[Grant]) -> None:
        labels, direct, waited = self.labels_of(task_list.queue, task_list.kind), 0, 0
        for grant in grants:
            if grant.waited is not None:
                waited += 1
                self._waited.observe(labels, grant.waited)
            elif grant.committed:
                direct += 1
        self._given.add(labels, direct + waited)
        self._direct.add(labels, direct)

    def metered(self, store: Store) -> Store:
        return cast(Store, _Metered(store, self._meter))

    def _meter(self, store: Store, name: str) -> Callable[..., Awaitable[Any]]:
        labels, now = (name,), self._clock.now

        async def call(*args: Any) -> Any:
            began = now()
            try:
                return await getattr(store, name)(*args)
            except StoreError:
                self._failed.add(labels)
                raise
            finally:
                self._asked.add(labels)
                self._took.observe(labels, now() - began)

        return call


class _Metered:
    def __init__(self, store: Store, meter: Callable[[Store, str], object]) -> None:
        self.backend, self.shards, self.is_shared = store.backend, store.shards, store.is_shared
        self._store = store
        self._meter = meter

    def __getattr__(self, name: str) -> object:
        setattr(self, name, call := self._meter(self._store, name))
        return call
