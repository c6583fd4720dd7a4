"""Cadence's own calls, from a worker that makes arbitrary decisions and may never answer."""

import asyncio
import contextlib

from support import decisions as d
from tenuto.env import SECOND
from tenuto.wire import methods, pb
from tenuto.wire.errors import ApiError, NotFound, WorkflowExists

IDS = ["raw-a", "raw-b", "raw-c"]
_POLL_DECISION = methods.cadence(pb.PollForDecisionTaskRequest, pb.PollForDecisionTaskResponse)
_POLL_ACTIVITY = methods.cadence(pb.PollForActivityTaskRequest, pb.PollForActivityTaskResponse)
_DECIDE = methods.cadence(
    pb.RespondDecisionTaskCompletedRequest, pb.RespondDecisionTaskCompletedResponse
)


def _some_decisions(pick):
    name, other = pick.choice("xyz"), pick.choice(IDS)
    retry = pick.choice([None, d.policy(initial=0.5)])
    steps = [
        d.activity(
            name,
            work=3,
            heartbeat=2,
            retry_policy=retry,
            request_local_dispatch=pick.random() < 0.3,
        ),
        d.cancel_activity(name),
        d.timer(pick.uniform(0.1, 3), name),
        d.cancel_timer(name),
        d.marker(),
        d.upsert(CustomIntField=b"%d" % pick.randrange(9)),
        d.child(other, task_list={"name": "raw"}, parent_close_policy=pick.randint(1, 3)),
        d.signal(other),
        d.cancel_other(other),
    ]
    endings = [d.complete(), d.fail(), d.continue_as_new()]
    return pick.sample(steps, pick.randint(0, 3)) + pick.sample(endings, pick.random() < 0.15)


async def _work(user, channel):
    pick, where = user.pick, {"domain": user.world.domain, "task_list": {"name": "raw"}}

    async def decide():
        task = await channel.call(
            _POLL_DECISION, pb.PollForDecisionTaskRequest(**where), 5 * SECOND
        )
        await user.think()
        if task.task_token and pick.random() < 0.95:
            request = pb.RespondDecisionTaskCompletedRequest(
                task_token=task.task_token, decisions=_some_decisions(pick)
            )
            await channel.call(_DECIDE, request)

    async def act():
        task = await channel.call(
            _POLL_ACTIVITY, pb.PollForActivityTaskRequest(**where), 5 * SECOND
        )
        await user.think()
        if task.task_token:
            method = pick.choice(
                [methods.COMPLETE_ACTIVITY, methods.FAIL_ACTIVITY, methods.HEARTBEAT]
            )
            request = method.request.parse(b"")
            request.task_token = task.task_token
            await channel.call(method, request)

    async def keep(step):
        while True:
            try:
                await step()
            except ApiError:
                await user.think()

    await asyncio.gather(keep(decide), keep(decide), keep(act))


async def story(user, _):
    """Whatever that worker does, each acknowledged signal is in a history once."""
    pick, client = user.pick, user.client
    working = asyncio.ensure_future(
        _work(user, user.world.connect(asyncio.get_running_loop(), is_cadence=True))
    )
    for number in range(pick.randint(4, 14)):
        await user.think()
        id, request_id = pick.choice(IDS), client.env.new_id()
        start = pb.StartWorkflowExecutionRequest(
            domain=user.world.domain,
            workflow_id=id,
            workflow_type={"name": "Raw"},
            task_list={"name": "raw"},
            execution_start_to_close_timeout=d.seconds(15),
            task_start_to_close_timeout=d.seconds(3),
            request_id=request_id,
            workflow_id_reuse_policy=pick.choice([2, 2, 2, 4]),
            retry_policy=pick.choice([None, d.policy(attempts=2)]),
        )
        with contextlib.suppress(NotFound, WorkflowExists):
            if pick.random() < 0.15 and number:
                await user.reset(client.handle(user.world.raw.options(id=id)))
            elif pick.random() < 0.3:
                await user.acknowledged(client.call(methods.START, start))
            else:
                both = pb.SignalWithStartWorkflowExecutionRequest(
                    start_request=start, signal_name="s"
                )
                await user.acknowledged(client.call(methods.SIGNAL_WITH_START, both))
                user.world.signals.add(request_id)
    working.cancel()
