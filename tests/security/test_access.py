"""What a token for one domain can and cannot reach, on one node and through three."""

import asyncio
import json
from collections import Counter

import msgspec
import pytest

from support import decisions as d
from support.clock import settle
from support.regions import Regions
from support.security import GROUPS, registration
from support.server import Server
from tenuto.core import builtin, diagnostics, tokens
from tenuto.env import MINUTE
from tenuto.wire import batches, methods, pb
from tenuto.wire.errors import AccessDenied, BadToken, DeadlineExceeded, NotFound
from tenuto.wire.messages import Poll, Resume, Tokens, Update
from tenuto.wire.service import Caller

REACHES = {
    "child": lambda domain: d.child(domain=domain),
    "signal": lambda domain: d.signal("vault", domain=domain),
    "cancel": lambda domain: d.cancel_other("vault", domain=domain),
    "activity": lambda domain: d.activity(domain=domain),
}


async def test_a_run_from_start_to_end_with_the_least_rights(server, secured):
    writer, worker = secured.caller("writers"), secured.caller("workers")
    for id in "abc":  # So that some calls are forwarded.
        await server.call("StartWorkflowExecution", caller=writer, **server.spec(id))
        await server.answer(await server.decision(caller=worker), d.activity(), caller=worker)
        await server.report("Completed", await server.activity(caller=worker), caller=worker)
        await server.answer(await server.decision(caller=worker), d.complete(), caller=worker)
        found = await server.on("DescribeWorkflowExecution", id, caller=secured.caller("readers"))
        assert found.workflow_execution_info.close_status == 1


@pytest.mark.parametrize("reach", REACHES.values(), ids=list(REACHES))
async def test_a_decision_reaches_only_domains_that_its_worker_may_write(server, secured, reach):
    for id, domain in enumerate(["bank", "nowhere", builtin.BATCHER]):
        await server.start(str(id), tasks=domain)
        await server.decide(reach(domain), tasks=domain, caller=secured.caller("writers"))
        failure = await server.last("DecisionTaskFailed", str(id))
        assert b"The worker may not act in another domain" in failure.failure.details
        assert domain.encode() in failure.failure.details
    for id, (groups, domain) in enumerate([("workers bankers", "bank"), ("workers", "shop")], 5):
        await server.start(str(id), tasks=groups)
        await server.decide(reach(domain), tasks=groups, caller=secured.caller(groups))
        assert "DecisionCompleted" in await server.story(str(id))


async def test_an_activity_in_another_domain_is_answered_in_that_of_its_run(server, secured):
    await server.start()
    await server.decide(d.activity(domain="bank"))
    task = await server.activity(domain="bank", caller=secured.caller("bankers"))
    with pytest.raises(AccessDenied):
        await server.report("Completed", task, caller=secured.caller("bankers"))
    await server.report("Completed", task, caller=secured.caller("bankers workers"))


async def test_one_foreign_task_spoils_a_batch_of_leases(server, secured):
    ours, theirs = (
        tokens.TASK.encode(tokens.TaskToken(server.engine.domains.named(name).id, "w", "r", 2, 0))
        for name in ("shop", "bank")
    )
    worker = secured.caller("workers", "link")
    assert await server.api.serve(methods.RENEW.path, Tokens([ours]), worker, MINUTE) == ["lost"]
    with pytest.raises(AccessDenied, match="PROCESS_GROUPS"):
        await server.api.serve(methods.RENEW.path, Tokens([ours, theirs]), worker, MINUTE)


async def leased(server, secured):
    """The link `held` takes decisions in both domains, on every node. Gives who still has one."""
    worker, runs = secured.caller("workers bankers", "held"), {}
    for domain in ("shop", "bank"):
        for id in "abcdef":
            await server.start(id, domain=domain, decision_timeout=60)
            poll = Poll(domain, "tasks", "me", "sticky", 1)
            assert await server.api.serve(methods.POLL_DECISIONS.path, poll, worker, MINUTE)
            runs[domain, id] = {"domain": domain, "workflow_execution": {"workflow_id": id}}

    async def holding():
        await server.clock.advance(3)
        found = {key: await server.call("DescribeWorkflowExecution", **runs[key]) for key in runs}
        return Counter(
            domain for (domain, _), run in found.items() if not run.pending_decision.attempt
        )

    return holding


@pytest.mark.parametrize("how", ["named as lost", "closed"])
@pytest.mark.parametrize(
    ("claims", "kept"),
    [
        ({"groups": "readers"}, {"shop": 6, "bank": 6}),
        ({"groups": "workers"}, {"bank": 6}),
        ({"groups": "workers bankers"}, {}),
        ({"Admin": True}, {}),
    ],
    ids=["reader", "worker", "worker in both", "admin"],
)
async def test_a_link_loses_tasks_only_where_the_caller_may_process(
    server, secured, how, claims, kept
):
    holding, api = await leased(server, secured), server.api
    if how == "closed":
        caller = secured.caller(link="held", **claims)
        await api.serve(methods.RENEW.path, Tokens([]), caller, MINUTE)
        api.link_closed(caller)
    else:
        caller = secured.caller(link="another", **claims)
        await api.serve(methods.RESUME.path, Resume([], "held"), caller, MINUTE)
    assert await holding() == kept


async def test_a_link_that_closes_without_a_valid_token_waits_for_its_leases(server, secured):
    holding, api = await leased(server, secured), server.api
    caller = secured.caller("workers bankers", "held", life=1)
    await api.serve(methods.RENEW.path, Tokens([]), caller, MINUTE)
    await server.clock.advance(1)
    api.link_closed(caller)
    assert await holding() == {"shop": 6, "bank": 6}
    await server.clock.advance(4)
    assert await holding() == {}


@pytest.mark.parametrize("server", [Server], indirect=True)
async def test_a_query_is_answered_only_in_its_own_domain(server, secured):
    await server.start()
    await server.decide()
    run = {"workflow_execution": {"workflow_id": "w"}}
    asking = server.begin("QueryWorkflow", query={"query_type": "q"}, **run)
    token = tokens.TASK.parse((await server.decision()).task_token)
    moved = msgspec.structs.replace(token, domain_id=server.engine.domains.named("bank").id)

    def answer(token, group):
        result = {"result_type": pb.QUERY_RESULT_TYPE_ANSWERED, "answer": d.data(group.encode())}
        fields = {"task_token": tokens.TASK.encode(token), "result": result}
        return server.call("RespondQueryTaskCompleted", caller=secured.caller(group), **fields)

    with pytest.raises(NotFound):
        await answer(moved, "bankers")
    await answer(token, "workers")
    assert (await asking).query_result.data == b"workers"


async def test_domains_are_listed_and_described_only_to_their_own(server, secured):
    async def listed(caller):
        page = await server.call("ListDomains", caller=caller, page_size=1)
        return [each.name for each in page.domains], bool(page.next_page_token)

    assert await listed(secured.caller("readers")) == (["shop"], False)
    assert await listed(secured.caller("bankers")) == (["bank"], False)
    assert await listed(secured.caller("guests")) == ([], False)
    assert (await listed(secured.caller(Admin=True)))[1]
    refusals = set()
    for name in ("bank", "bang"):
        with pytest.raises(AccessDenied) as caught:
            await server.call("DescribeDomain", name=name, caller=secured.caller("readers"))
        refusals.add(str(caught.value).replace(name, "*"))
    assert len(refusals) == 1
    bank = server.engine.domains.named("bank").id
    with pytest.raises(AccessDenied):
        await server.call("DescribeDomain", id=bank, caller=secured.caller("readers"))


async def test_a_change_of_groups_holds_from_the_next_call(server, secured):
    reader = secured.caller("readers")
    await server.call("CountWorkflowExecutions", caller=reader)
    change = {"data": {"READ_GROUPS": ""}, "update_mask": {"paths": ["data"]}}
    await server.call("UpdateDomain", name="shop", **change)
    for caller in (reader, secured.caller("")):
        with pytest.raises(AccessDenied):
            await server.call("CountWorkflowExecutions", caller=caller)


async def test_a_parked_poll_ends_before_its_token_does(server, secured):
    worker, tasks = secured.caller("workers", life=10), {"name": "tasks"}
    polling = server.begin("PollForDecisionTask", task_list=tasks, caller=worker)
    await server.clock.advance(8)
    assert not polling.done()
    await server.clock.advance(1)
    assert not polling.result().task_token
    with pytest.raises(BadToken, match="about to expire"):
        await server.decision(caller=worker)
    await server.clock.advance(1)
    with pytest.raises(BadToken, match="expired"):
        await server.call("DescribeDomain", name="shop", caller=worker)


async def test_the_waits_of_an_update_together_end_before_its_token_does(server, secured):
    await server.start()
    request, writer = Update("shop", "w", "u", "add", b"1", ""), secured.caller("writers", life=10)
    updating = asyncio.ensure_future(server.api.serve(methods.UPDATE.path, request, writer, MINUTE))
    await server.clock.advance(4)
    await server.decide()  # Now it waits for a worker to validate it.
    await server.clock.advance(6)
    assert updating.done() and isinstance(updating.exception(), DeadlineExceeded)


async def test_a_diagnosis_is_for_the_readers_of_its_run(server, secured):
    await server.start()
    found = await server.on("DiagnoseWorkflowExecution", caller=secured.caller("readers"))

    def read(group):
        where = {"domain": found.domain, "workflow_execution": found.diagnostic_workflow_execution}
        query = {"query_type": diagnostics.QUERY}
        return server.call("QueryWorkflow", query=query, caller=secured.caller(group), **where)

    assert "DiagnosticsResult" in json.loads((await read("readers")).query_result.data)
    with pytest.raises(AccessDenied):
        await read("bankers")


async def test_a_batch_job_acts_only_where_its_starter_may_write(server, secured):
    def start(groups, domain="shop", kind=batches.TYPE, data=None):
        data = data or msgspec.json.encode(
            batches.Params(domain, "WorkflowID = 'w'", "r", "terminate")
        )
        fields = {"domain": builtin.BATCHER, "workflow_type": {"name": kind}, "input": d.data(data)}
        spec = server.spec("job", batches.TASK_LIST, **fields)
        return server.call("StartWorkflowExecution", caller=secured.caller(groups), **spec)

    await server.start()
    change = {"data": {"WRITE_GROUPS": "ops"}, "update_mask": {"paths": ["data"]}}
    await server.call("UpdateDomain", name=builtin.BATCHER, **change)
    for refused in (
        start("writers"),
        start("ops readers"),
        start("ops writers", "bank"),
        start("ops writers", builtin.BATCHER),
        start("ops writers", kind="another"),
        start("ops writers", data=b'{"DomainName": "shop", "DomainName": "bank"}'),
        start("ops writers", data=b'{"DomainName": "shop"} {"DomainName": "bank"}'),
    ):
        with pytest.raises(AccessDenied):
            await refused
    await start("ops writers")

    async def terminated():
        while "Terminated" not in await server.story():
            await server.env.sleep(100_000)

    await server.clock.finish(terminated(), step=0.1)


async def test_a_forwarded_call_is_judged_again_by_the_cluster_that_serves_it(secured):
    async with Regions(secured.settings) as regions:
        secured.clock, clusters = regions.clock, [{"cluster_name": name} for name in "abc"]
        shop = registration("shop", GROUPS, is_global_domain=True, clusters=clusters)
        await regions.a.ask(methods.REGISTER_DOMAIN, shop)

        def start(id, caller):
            return regions.b.call("StartWorkflowExecution", caller=caller, **regions.b.spec(id))

        await start("w", secured.caller("writers"))
        await regions.clock.advance(1)
        await regions.c.on("DescribeWorkflowExecution", caller=secured.caller("readers"))
        regions.b.engine.verifier = None  # As if its configuration had no `auth`.
        for caller in (Caller(), secured.caller("readers")):
            with pytest.raises(AccessDenied):
                await start("x", caller)
        await settle()
