"""Checks that are made as things happen: on each reply, and on each commit."""

import collections

from simulator.machines import finish
from tenuto.core import tokens
from tenuto.core.state import Standing
from tenuto.engine.saved import decode_head
from tenuto.store.protocol import PutRun, UpdateRun
from tenuto.wire import pb
from tenuto.wire.messages import ActivityTask, DecisionTask, Outcome

_REPORTED = pb.RespondActivityTaskCompletedResponse | pb.RespondActivityTaskFailedResponse
_TERMINATED = pb.WORKFLOW_EXECUTION_CLOSE_STATUS_TERMINATED


def _may_be_transient(event):
    return event.WhichOneof("attributes").startswith(
        ("decision_task_scheduled", "decision_task_started")
    )


def _started_tasks(head):
    holders = [head.decision, *head.items.values()]
    return {each.task.started_at for each in holders if hasattr(each, "task")} - {0}


class Auditor:
    def __init__(self, world):
        self.heads = {}  # By run id, as committed.
        self.ids = {}
        self.lanes = {}  # By workflow id, the lanes that the workload put it in.
        self.limits = {}
        self.admitted = collections.defaultdict(dict)  # By lane, its workflow ids in order.
        self._world = world
        self._running = collections.defaultdict(set)

    def committed(self, batches):
        touched = set()
        for write in (write for batch in batches for write in batch.writes):
            if isinstance(write, PutRun | UpdateRun):
                if isinstance(write, PutRun):
                    self.ids[write.run_id] = write.workflow_id
                old, head = self.heads.get(write.run_id), decode_head(write.data)
                self.heads[write.run_id] = head
                went_back = old and (
                    old.facts.next_event_id > head.facts.next_event_id
                    or old.facts.status > head.facts.status
                )
                self._world.expect(
                    not went_back, f"A commit took back events of {self.ids[write.run_id]}."
                )
                if old and old.live.pause and head.live.pause == old.live.pause:
                    started = _started_tasks(head) - _started_tasks(old)
                    if old.decision and old.decision.checkpoints and head.decision:
                        started.discard(head.decision.task.started_at)  # For the step in hand.
                    self._world.expect(not started, f"A paused run started tasks at {started}.")
                touched.update(self._note_lanes(write.run_id, head))
        for lane in sorted(touched):
            running = sorted(self.ids[run_id] for run_id in self._running[lane])
            self._world.expect(
                len(running) <= self.limits[lane], f"Lane {lane} runs {running} at once."
            )

    def _note_lanes(self, run_id, head):
        facts, workflow_id = head.facts, self.ids[run_id]
        waits_again = facts.reset_at and any(b.standing != Standing.HELD for b in head.live.berths)
        is_running = not facts.status and (
            head.decision or (facts.previous_started_id and not waits_again)
        )
        for lane in self.lanes.get(workflow_id, ()):
            (self._running[lane].add if is_running else self._running[lane].discard)(run_id)
            if is_running:
                self.admitted[lane].setdefault(workflow_id, self._world.time)
            yield lane

    def arriving(self, request):
        """How far a workflow id's runs had come before it was asked about."""
        if not isinstance(request, pb.DescribeWorkflowExecutionRequest):
            return {}
        wanted = request.workflow_execution.workflow_id
        return {
            r: h.facts.next_event_id - 1 for r, h in self.heads.items() if self.ids[r] == wanted
        }

    def check_freshness(self, before, response):
        if before:
            info = response.workflow_execution_info
            had = before.get(info.workflow_execution.run_id, 0)
            self._world.expect(
                info.history_length >= had, f"A read had {info.history_length} of {had} events."
            )

    def replying(self, request, response):
        """Nothing may be shown that is not in the store."""
        for part in response if isinstance(response, list) else [response]:
            if isinstance(part, DecisionTask):
                self._shows(part.run_id, part.started_id - 2 * bool(part.attempt))
            elif isinstance(part, ActivityTask):
                self._shows(part.run_id, tokens.TASK.parse(part.token).scheduled_id)
            elif isinstance(part, Outcome):
                self._shows(
                    part.run_id,
                    max([1, *(e.event_id for e in pb.History.FromString(part.history).events)]),
                )
            elif isinstance(part, pb.GetWorkflowExecutionHistoryResponse):
                if run_id := request.workflow_execution.run_id:
                    ids = [e.event_id for e in part.history.events if not _may_be_transient(e)]
                    self._shows(run_id, max(ids, default=1))
            elif isinstance(part, pb.DescribeWorkflowExecutionResponse):
                info = part.workflow_execution_info
                self._shows(info.workflow_execution.run_id, info.history_length)
            elif isinstance(part, _REPORTED):
                self._has_ended(tokens.TASK.parse(request.task_token))
            elif isinstance(part, pb.RequestCancelWorkflowExecutionResponse):
                self._has_taken(
                    request.workflow_execution.workflow_id, f"cancel/{request.request_id}"
                )
            elif isinstance(part, pb.TerminateWorkflowExecutionResponse):
                wanted = request.workflow_execution.workflow_id
                ends = (h.facts.status for r, h in self.heads.items() if self.ids[r] == wanted)
                self._world.expect(
                    _TERMINATED in ends, f"{wanted} was terminated before its commit."
                )
            elif run_id := getattr(part, "run_id", ""):
                self._shows(run_id, 1)
            elif isinstance(part, pb.SignalWorkflowExecutionResponse):
                self._has_taken(
                    request.workflow_execution.workflow_id, f"signal/{request.request_id}"
                )

    def _has_ended(self, token):
        pending = self.heads[token.run_id].items.get(token.scheduled_id)
        is_stored = pending is None or pending.task.attempt != token.attempt
        self._world.expect(is_stored, "An activity's report was acknowledged before its commit.")

    def _shows(self, run_id, event_id):
        head = self.heads.get(run_id)
        is_stored = head and head.facts.next_event_id > event_id
        self._world.expect(
            is_stored, f"A reply showed event {event_id} of run {run_id} before its commit."
        )

    def _has_taken(self, workflow_id, key):
        def has(store, domain_id):
            record = finish(store.workflow(domain_id, workflow_id)) or b""
            return key.encode() in record or finish(store.request(domain_id, workflow_id, key))

        stores = [site.store for site in self._world.sites]
        is_stored = any(has(store, row.id) for store in stores for row in finish(store.domains()))
        self._world.expect(
            is_stored, f"A request to {workflow_id} was acknowledged before its commit."
        )
