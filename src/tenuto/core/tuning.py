"""The limits that an operator may change while a server runs, under Cadence's names for them."""

import contextlib
import logging
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from tenuto.configuring import convert
from tenuto.core import builtin
from tenuto.env import DAY, SECOND
from tenuto.wire import limits
from tenuto.wire.values import parse_span

log = logging.getLogger(__name__)

type Filters = Mapping[str, str]
type Lookup = Callable[[str, Filters], Any]
"""Gives the value of a key as it was written, or None."""

_SCOPES = 10_000  # Workers choose the names of task lists.

_Rate = Annotated[float, Meta(ge=0)] | None
_Count = Annotated[int, Meta(ge=1)]
# The stores and the clients are sized for the defaults of those that have a bound above.
_Payload = Annotated[int, Meta(ge=limits.KIB, le=limits.PAYLOAD_BYTES)]
_Transaction = Annotated[int, Meta(ge=limits.KIB, le=limits.TRANSACTION_BYTES)]


class Limits(Struct, frozen=True):
    payload_bytes: _Payload = field(default=limits.PAYLOAD_BYTES, name="limit.blobSize.error")
    transaction_bytes: _Transaction = field(
        default=limits.TRANSACTION_BYTES, name="system.transactionSizeLimit"
    )
    history_bytes: _Count = field(default=limits.HISTORY_BYTES, name="limit.historySize.error")
    history_events: _Count = field(default=limits.HISTORY_EVENTS, name="limit.historyCount.error")
    signals: Annotated[int, Meta(ge=0)] = field(
        default=limits.SIGNALS, name="history.maximumSignalsPerExecution"
    )
    search_keys: Annotated[int, Meta(ge=0, le=limits.SEARCH_KEYS)] = field(
        default=limits.SEARCH_KEYS, name="frontend.searchAttributesNumberOfKeysLimit"
    )
    search_value_bytes: Annotated[int, Meta(ge=1, le=limits.SEARCH_VALUE_BYTES)] = field(
        default=limits.SEARCH_VALUE_BYTES, name="frontend.searchAttributesSizeOfValueLimit"
    )
    search_bytes: Annotated[int, Meta(ge=1, le=limits.SEARCH_BYTES)] = field(
        default=limits.SEARCH_BYTES, name="frontend.searchAttributesTotalSizeLimit"
    )
    search_kinds: dict[str, Annotated[int, Meta(ge=0, le=5)]] = field(
        default_factory=dict, name="frontend.validSearchAttributes"
    )
    decision_heartbeats: int = field(
        default=limits.DECISION_HEARTBEATS, name="history.decisionHeartbeatTimeout"
    )
    task_poll: int = field(default=limits.TASK_POLL, name="matching.longPollExpirationInterval")
    history_poll: int = field(
        default=limits.HISTORY_POLL, name="history.longPollExpirationInterval"
    )

    node_calls: _Rate = field(default=None, name="frontend.rps")
    domain_calls: _Rate = field(default=None, name="frontend.domainrps")
    cluster_calls: _Rate = field(default=None, name="frontend.globalDomainrps")
    node_searches: _Rate = field(default=None, name="frontend.visibilityrps")
    domain_searches: _Rate = field(default=None, name="frontend.domainvisibilityrps")
    cluster_searches: _Rate = field(default=None, name="frontend.globalDomainVisibilityrps")
    node_polls: _Rate = field(default=None, name="frontend.workerrps")
    domain_polls: _Rate = field(default=None, name="frontend.domainworkerrps")
    cluster_polls: _Rate = field(default=None, name="frontend.globalDomainWorkerrps")


DEFAULTS = Limits()
KEYS = {each.encode_name: each for each in msgspec.structs.fields(Limits)}
_SPANS = {"decision_heartbeats", "task_poll", "history_poll"}


def parse(key: str, written: Any) -> Any:
    """Raises `ValueError`."""
    if KEYS[key].name in _SPANS:
        text = str(written).strip()
        span = parse_span(f"{text}s" if text.isdecimal() else text)
        if not SECOND <= span <= DAY:
            raise ValueError("It must be between 1s and 24h")
        return span
    if isinstance(written, str):
        with contextlib.suppress(msgspec.DecodeError):
            written = msgspec.json.decode(written)
    return convert(written, KEYS[key].type)


class Tuning:
    """The present limits of each scope. A value that is wrong leaves the one before it in force."""

    def __init__(self, cluster: str) -> None:
        self.lookup: Lookup | None = None
        self._cluster = cluster
        self._known: dict[tuple[str, ...], Limits] = {}
        self._before: dict[tuple[str, ...], Limits] = {}
        self._wrong: dict[str, Any] = {}

    def adopt(self, lookup: Lookup) -> None:
        """Forget what has been looked up."""
        older = self._before if len(self._before) < _SCOPES else {}
        self.lookup, self._before, self._known = lookup, older | self._known, {}

    def of(self, *scope: str) -> Limits:
        """The scope is empty, or a domain's id and name, and then perhaps a task list and type."""
        if self.lookup is None:
            return DEFAULTS
        if (found := self._known.get(scope)) is None:
            if len(self._known) >= _SCOPES:
                self.adopt(self.lookup)
            found = self._known[scope] = self._look_up(self.lookup, scope)
        return found

    def _look_up(self, lookup: Lookup, scope: tuple[str, ...]) -> Limits:
        names = ("domainID", "domainName", "taskListName", "taskType")
        filters = dict(zip(names, scope, strict=False), clusterName=self._cluster)
        if filters.get("domainName") in builtin.IDS:
            return DEFAULTS
        values = {}
        for key, each in KEYS.items():
            if (written := lookup(key, filters)) is None:
                continue
            try:
                values[each.name] = parse(key, written)
            except ValueError as error:
                values[each.name] = getattr(self._before.get(scope, DEFAULTS), each.name)
                if self._wrong.get(key) != written:
                    self._wrong[key] = written
                    log.error("%s keeps its value, since %r is wrong: %s.", key, written, error)
        return Limits(**values)
