"""Bugs to plant, to show that the simulator can fail. Each is one edit of a function."""

import contextlib
import inspect
import textwrap

from tenuto.core import berths, carrying, completion, conflicts, decisions, requests
from tenuto.core.policies import Lane
from tenuto.engine import listings
from tenuto.engine.commits import Commits
from tenuto.engine.queries import Queries
from tenuto.engine.runs import Runs
from tenuto.engine.saved import Saved, restore
from tenuto.engine.wakeups import Wakeups
from tenuto.replication.catch_up import CatchUp
from tenuto.replication.handover import Handover
from tenuto.store.sqlite import SqliteStore

BUGS = {
    "reply-before-commit": (
        Runs.update,
        "not await waiter:\n            raise commit_failed()\n",
        "False:\n            pass\n",
    ),
    "skipped-fence": (SqliteStore._write, "epochs[b.shard] == b.epoch", "True"),
    "unfenced-read": (Commits.durable, "self._fences and", "False and"),
    "failed-commit-counts": (Commits._commit, "[Outcome.FENCED] *", "[Outcome.COMMITTED] *"),
    "dropped-outbox-entry": (restore, "run.index(item)", "item.id > 0 and run.index(item)"),
    "lost-buffered-signal": (Saved.save, "if run.buffer or self.buffered:", "if self.buffered:"),
    "signal-not-remembered": (
        requests.signal,
        "turn.workflow.remember(key, run)",
        "turn.workflow.remember(key, run); turn.workflow.record.requests[key] = ''",
    ),
    "signal-not-passed-on": (carrying.pass_on, "for signal in held:", "for signal in held[1:]:"),
    "no-decision-for-news": (completion._accept, "if arrived or ", "if "),
    "checkpoints-dropped": (decisions.settle, "not decision.checkpoints", "True"),
    "stale-strong-query": (Queries.ask, "if strong:", "if False:"),
    "lane-over-its-limit": (Lane.is_full, ">=", ">"),
    "lane-out-of-order": (Lane._admit, "self.offer(self.waiter(0)", "self.offer(self.waiter(-1)"),
    "forgotten-wake-up": (Wakeups.set, "self._add(wake)", "pass"),
    "stale-listing": (listings.collect, " and not new_attributes", ""),
    "stale-page": (
        Saved._save_items,
        "del page[item_id]",
        "del page[item_id], changed_pages[number]",
    ),
}
REGION_BUGS = {
    "strays-dropped": (CatchUp._harvest, "found[key] = (event, run.facts.first_run_id)", "pass"),
    "strays-applied-twice": (
        CatchUp._replace,
        "if relation == Relation.LOSING:\n",
        "if relation == Relation.LOSING:\n            keys = {}\n",
    ),
    "handover-not-awaited": (Handover._has_all, "answer.pending or ", ""),
    "lanes-not-rebuilt": (berths.doubt, "bool(berth.id)", "False"),
    "loser-left-open": (conflicts.lose, "if run.open:", "if False:"),
}


@contextlib.contextmanager
def planted(name):
    if name is None:
        yield
        return
    function, old, new = (BUGS | REGION_BUGS)[name]
    source, scope = textwrap.dedent(inspect.getsource(function)), function.__globals__
    if source.count(old) != 1:
        raise SystemExit(f"The bug {name} no longer fits {function.__qualname__}.")
    edited, code = {}, function.__code__
    exec(source.replace(old, new), scope, edited)
    function.__code__ = edited[function.__name__].__code__
    try:
        yield
    finally:
        function.__code__ = code
