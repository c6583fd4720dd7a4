"""Dynamic configuration from a file, and the limits on rates."""

import re
from pathlib import Path

import pytest

from support import decisions as d
from support.server import Nodes, Server
from tenuto.configuring import BadSetting
from tenuto.core.tuning import DEFAULTS, KEYS, Tuning
from tenuto.env import SECOND
from tenuto.node.dynamic.file import Values
from tenuto.node.dynamic.section import DynamicConfig
from tenuto.wire import pb
from tenuto.wire.errors import BadRequest, ServiceBusy

SIZE = "limit.blobSize.error"


def tuned(text):
    tuning = Tuning("east")
    tuning.adopt(Values("d.yaml", text.encode()))
    return tuning


async def admitted(server, count, call):
    passed = 0
    for _ in range(count):
        try:
            await call()
            passed += 1
        except ServiceBusy as error:
            assert "is limited to" in str(error)
    return passed


def test_the_first_entry_that_matches_counts_and_then_the_one_without_constraints():
    tuning = tuned("""
        matching.longPollExpirationInterval:
        - {value: 9s, constraints: {}}
        - {value: 8s, constraints: {domainName: a, shardID: 1}}
        - {value: 7, constraints: {domainName: a, taskListName: t, taskType: 1}}
        - {value: 6s, constraints: {domainName: a, clusterName: east}}
        - {value: 5s, constraints: {DomainName: 007}}
        - {value: 4s, constraints: {domainID: id}}
    """)
    scopes = [("", "a", "t", "1"), ("", "a", "t", "0"), ("id", "007"), ("id", "b"), ("", "b"), ()]
    assert [tuning.of(*scope).task_poll // SECOND for scope in scopes] == [7, 6, 5, 4, 9, 9]
    assert tuning.of("", "cadence-system") is DEFAULTS


@pytest.mark.parametrize(
    ("text", "why"),
    [
        (
            f"{SIZE}:\n- value: 4096\n- value: 9999999",
            f"line 3: {SIZE}[1]: It needs a whole number from 1024 to",
        ),
        (f"{SIZE}:\n- value: 1MB", "but got '1MB'. Write the number without a unit."),
        (
            "frontend.validSearchAttributes: [{value: {A: 1, B: Int}}]",
            "[0]: B: It needs a whole number from 0 to 5, but got 'Int'.",
        ),
        ("frontend.validSearchAttributes: [{value: [A]}]", "names with values, but got a list."),
        (
            "frontend.validSearchAttributes: [{value: {1: 1}}]",
            "names with values, but got a key that is not text.",
        ),
        (
            "frontend.rps:\n- value: -1",
            "line 2: frontend.rps[0]: It needs a number of 0 or more, but got -1.",
        ),
        ("frontend.rps:\n- value: 1\n  constraints: {domain: a}", "Did you mean domainID?"),
        ("frontend.rps:\n- value: 0\n  constraints:\n    domainName:", "domainName has no value"),
        ("frontend.rps:\n- value: 0\n  constraints: {domainName: [a, b]}", "line 3: frontend.rps"),
        ("frontend.rps:\n- value: 0\n  constraints: {taskType: activity}", "1 for activities"),
        ("frontend.rps:\n- value: !!bool x", "line 2: frontend.rps[0].value: Its value does not"),
        ("frontend.rps:\n- value: !!timestamp x", "does not fit its !! tag"),
        ("frontend.rps:\n- valeu: 1", "line 2: There is no key frontend.rps[0].valeu"),
        ("frontend.rps: 5", "line 1: frontend.rps[0]: It needs keys"),
        ("frontend.rps: []\nFrontend.RPS: []", "given twice"),
        ("history.decisionHeartbeatTimeout: [{value: soon}]", "not a duration"),
        ("limit.historySize.error: [{constraints: {}}]", "of 1 or more, but got nothing."),
    ],
)
def test_a_wrong_file_is_refused_with_the_place(text, why):
    with pytest.raises(BadSetting, match=re.escape(why)):
        tuned(text)


def test_cadences_other_keys_are_passed_over_and_a_slip_is_pointed_out(caplog):
    tuning = tuned("history.rps: [{value: 1}]\nfrontend.domainrp: [{value: 1}]")
    assert tuning.of("", "a") == DEFAULTS
    assert "history.rps" in caplog.text and "frontend.domainrp (frontend.domainrps?)" in caplog.text


@pytest.mark.logs_errors
def test_a_wrong_value_from_a_flag_leaves_the_one_before(caplog):
    tuning = Tuning("east")
    for written in ("4096", "lots", "lots"):
        tuning.adopt(lambda key, _, written=written: written if key == SIZE else None)
        assert tuning.of("", "a").payload_bytes == 4096
    assert caplog.text.count("'lots' is wrong") == 1


@pytest.mark.logs_errors
async def test_an_edit_takes_effect_and_a_broken_one_keeps_the_last_good(tmp_path, caplog):
    (file := tmp_path / "d.yaml").write_text(f"{SIZE}: [{{value: 1024}}]")
    async with Server(dynamic=DynamicConfig(file=str(file))) as server:

        async def limit():
            await server.clock.finish(server.env.sleep(7 * SECOND), step=0.25)
            with pytest.raises(BadRequest) as refusal:
                await server.start(input=d.data(bytes(3 << 20)))
            return int(re.findall(r"\d+", str(refusal.value))[-1])

        assert await limit() == 1024
        file.write_text(f"{SIZE}: [{{value: 2048}}]")
        assert await limit() == 2048
        file.write_text(f"{SIZE}: [{{value: 4096")
        assert await limit() == await limit() == 2048
        assert caplog.text.count("d.yaml, line 1: This is not YAML") == 1
        file.unlink()
        assert await limit() == 2048 and "Cannot read" in caplog.text
        file.write_text("frontend.validSearchAttributes: [{value: {RunID: 1, Shoe: 2}}]")
        assert await limit() == DEFAULTS.payload_bytes
        assert (await server.call("GetSearchAttributes")).keys["Shoe"] == pb.INDEXED_VALUE_TYPE_INT


async def test_a_lower_limit_on_payloads_holds_for_signals_and_results(server):
    server.tune({SIZE: 1024})
    large = bytes(1025)
    await server.start()
    with pytest.raises(BadRequest, match="limit of 1024"):
        await server.signal(value=large)
    await server.decide(d.activity("a"))
    token = (await server.activity()).task_token
    await server.call("RespondActivityTaskCompleted", task_token=token, result=d.data(large))
    failed = await server.last("ActivityTaskFailed")
    assert failed.failure.reason == "COMPLETE_RESULT_EXCEEDS_LIMIT"
    await server.decide(d.activity("b", input=d.data(large)))
    ended = await server.last("WorkflowExecutionFailed")
    assert ended.failure.reason == "DECISION_BLOB_SIZE_EXCEEDS_LIMIT"


async def test_a_domains_rate_spares_other_domains_searches_and_work_under_way():
    async with Server() as server:
        await server.call(
            "RegisterDomain", name="b", workflow_execution_retention_period=d.seconds(86400)
        )
        await server.start()
        await server.start(domain="b")
        text = "frontend.domainrps: [{value: 3, constraints: {domainName: default}}]"
        server.engine.domains.tuning.adopt(Values("d.yaml", text.encode()))
        assert await admitted(server, 10, server.signal) == 3
        assert await admitted(server, 10, lambda: server.signal(domain="b")) == 10
        assert await admitted(server, 10, lambda: server.call("CountWorkflowExecutions")) == 10
        await server.decide()
        await server.clock.advance(0.7)
        assert await admitted(server, 10, server.signal) == 2
        await server.on("TerminateWorkflowExecution")


@pytest.mark.parametrize(
    ("key", "name", "fields"),
    [
        ("frontend.rps", "DescribeWorkflowExecution", {"workflow_execution": {"workflow_id": "w"}}),
        ("frontend.domainvisibilityrps", "ListWorkflowExecutions", {}),
        ("frontend.workerrps", "PollForDecisionTask", {"task_list": {"name": "tasks"}}),
    ],
)
async def test_each_kind_of_call_has_its_rate(server, key, name, fields):
    await server.start()
    server.tune({key: 0})
    assert not await admitted(server, 1, lambda: server.call(name, **fields))
    server.tune({})
    assert await admitted(server, 1, lambda: server.call(name, **fields))


async def test_nodes_share_a_clusters_rate_and_count_a_forwarded_call_once():
    async with Nodes() as nodes:
        await nodes.start()
        nodes.tune({"frontend.globalDomainrps": 12})
        assert await admitted(nodes, 30, nodes.signal) == 12


def test_the_manual_has_each_key_and_its_example_is_sound():
    page = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
    part = page.partition("## Dynamic configuration")[2]
    cells = re.findall(r"^\| (`.*?) \|", part, re.MULTILINE)
    assert sorted(re.findall(r"`(.*?)`", " ".join(cells))) == sorted(KEYS)
    tuning = tuned(re.search(r'"limits.yaml"\n(.*?)```', part, re.DOTALL)[1])
    assert [tuning.of("", name).domain_calls for name in ("reports", "shop")] == [50, 1000]
