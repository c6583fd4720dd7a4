"""The canary passes on a sound server, and fails on the case whose feature is broken."""

import asyncio
import contextlib

import pytest

import tenuto
from support import stores
from support.damage import finish
from support.server import Nodes, Server
from tenuto.core.builtin import SYSTEM
from tenuto.engine.settings import Settings
from tenuto.system.canary import config, running
from tenuto.system.canary.cases import CASES
from tenuto.wire import lanes

# The virtual clock would run out a case's time while a real thread writes the archive.
pytestmark = pytest.mark.usefixtures("switch")


def configured(*texts):
    return config.parse({f"{n}.yaml": text.encode() for n, text in enumerate(texts)}, CASES)


@contextlib.asynccontextmanager
async def canary(server, text=""):
    settings = configured(text).canary
    await running.register(server.node.system.client(SYSTEM), settings)
    channel, domain = server.node.channel, settings.domains[0]
    client = tenuto.Client(channel, domain, server.env, payloads=running.PAYLOADS)
    yield client, settings
    await client.leases.close()


async def one_pass(server, *cases):
    async with canary(server, "canary: {caseTimeout: 70s}") as (client, settings):
        asked = running.plan(settings, [f"workflow.{name}" for name in cases])
        outcomes = await finish(server, running.one_pass(client, asked))
    return {each.case.removeprefix("workflow."): each for each in outcomes}


@pytest.fixture
async def archiving(request, tmp_path):
    kind = Nodes if request.config.getoption("nodes") else Server
    async with kind(Settings(archives=(str(tmp_path),))) as server:
        yield server


async def test_every_case_passes(archiving):
    found = await one_pass(archiving)
    others = {name: (o.result, o.detail[:31]) for name, o in found.items() if o.result != "passed"}
    bare = {"searchAttributes": ("skipped", "This query needs a search index")}
    assert others == (bare if archiving.raw.backend == "cassandra" and not stores.index else {})
    assert len(found) == 19


async def test_without_an_archive_its_cases_say_so():
    async with Server() as server:
        found = await one_pass(server, "archival.history", "archival.visibility")
    assert [(o.result, "--archive" in o.detail) for o in found.values()] == [("skipped", True)] * 2


def nothing(*_, **__):
    pass


async def other_bytes(*_):
    return b"other"


BREAKS = {
    "signal": ("tenuto.core.requests.signal", nothing),
    "cancellation": ("tenuto.core.requests.cancel", nothing),
    "visibility": ("tenuto.api.search.IS_OPEN", tenuto.search.query.IS_OPEN.test),
    "searchAttributes": ("tenuto.engine.listings.attributes.values", lambda *_: []),
    "retry": ("tenuto.core.activities.heartbeat", lambda *_: False),
    "timeout": ("tenuto.core.activities.time_out", lambda run, a, _: run.drop(a.id)),
    "reset": ("tenuto.core.resets.Fork._carry", nothing),
    "batch": ("tenuto.system.batch_actions.Action._act", other_bytes),
    "claimCheck": ("tenuto.sdk.claims.ServerBlobs.get", other_bytes),
    "lane": ("tenuto.core.lanes._policy", lambda *_: lanes.FREE),
    "archival.history": ("tenuto.core.archival.owed", lambda *_: 0),
    "archival.visibility": ("tenuto.core.archival.owed", lambda *_: 0),
}


@pytest.mark.parametrize("case", BREAKS)
async def test_a_broken_feature_fails_its_case(case, monkeypatch, tmp_path, pytestconfig):
    if (case, pytestconfig.getoption("store")) == ("searchAttributes", "cassandra"):
        pytest.skip("It needs a search index.")
    server = await Server(Settings(archives=(str(tmp_path),))).__aenter__()
    monkeypatch.setattr(*BREAKS[case])
    found = await one_pass(server, "echo", case)
    await server.__aexit__(AssertionError)  # What was broken may have damaged the store.
    assert (found["echo"].result, found[case].result) == ("passed", "failed")
    assert found[case].detail


async def test_the_cron_workflow_makes_a_pass_at_each_firing():
    others = [name for name in CASES if name != "workflow.echo"]
    text, outcomes = f"canary: {{excludes: {others}, cron: {{cronSchedule: '@every 10s'}}}}", []
    async with Server() as server, canary(server, text) as (client, settings):
        await running.start_cron(client, settings)
        await running.start_cron(client, settings)
        worker = await running.worker(client, outcomes.append).__aenter__()
        await server.clock.advance(35)
        await finish(server, asyncio.ensure_future(worker.__aexit__()))
    assert [(each.case, each.result) for each in outcomes] == [("workflow.echo", "passed")] * 3


def test_a_later_file_overrides_an_earlier_one_key_by_key():
    base = "canary:\n  domains: [a]\n  cron: {cronSchedule: '@hourly'}\nmetrics:\n  statsd: ~"
    found = configured(base, "", "canary:\n  cron: {startJobTimeout: 1m}\n  excludes:")
    assert found.canary.domains == ["a"]
    assert found.canary.cron == config.Cron("@hourly", "18m", "1m")


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("canary: {domain: [a]}", "no key canary.domain. Did you mean domains"),
        ("canary: {domains: []}", "canary.domains"),
        ("canary: {excludes: [workflow.ehco]}", "no case 'workflow.ehco'"),
        ("canary: {caseTimeout: soon}", "not a duration"),
        ("cadence: {host: '127.0.0.1:7933'}", "TChannel"),
        ("metrics: {statsd: {hostPort: x, flushInterval: 1ms}}", "at least 100ms"),
        ("canary: [", "line 1"),
        ("just text", "needs keys with values"),
    ],
)
def test_a_bad_configuration_is_explained(text, why):
    with pytest.raises(ValueError, match=why):
        configured(text)


def test_a_refusal_names_the_file_and_the_line_that_gave_the_value():
    base = "canary:\n  excludes:\n  - workflow.echo\n  - workflow.ehco"
    with pytest.raises(ValueError, match=r"^0\.yaml, line 4: .* Did you mean workflow\.echo"):
        configured(base, "canary: {caseTimeout: 1m}")
