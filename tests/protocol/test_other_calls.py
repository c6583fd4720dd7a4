import importlib
import json
import pkgutil

import cadence.api.v1
import pytest

from support import decisions as d
from support import stores
from tenuto.api.routes import ROUTES
from tenuto.wire import pb
from tenuto.wire.errors import BadRequest


def test_every_call_of_cadences_api_has_a_route():
    names = [
        m.name for m in pkgutil.iter_modules(cadence.api.v1.__path__) if m.name.endswith("_pb2")
    ]
    files = [importlib.import_module(f"cadence.api.v1.{name}").DESCRIPTOR for name in names]
    services = [service for file in files for service in file.services_by_name.values()]
    calls = {f"/{s.full_name}/{method.name}": method for s in services for method in s.methods}
    assert len(services) == 6 and calls.keys() <= ROUTES.keys()
    for path, method in calls.items():
        assert ROUTES[path].method.request.parse(b"").DESCRIPTOR.name == method.input_type.name
        assert ROUTES[path].method.response.parse(b"").DESCRIPTOR.name == method.output_type.name


async def test_asynchronous_starts_are_durable_at_once_and_ignore_a_taken_id(server):
    for _ in range(2):
        await server.call("StartWorkflowExecutionAsync", request=server.spec())
    both = {"start_request": server.spec(), "signal_name": "s"}
    await server.call("SignalWithStartWorkflowExecutionAsync", request=both)
    assert await server.story() == "WorkflowStarted DecisionScheduled WorkflowSignaled"
    with pytest.raises(BadRequest):
        await server.call("StartWorkflowExecutionAsync", request=server.spec(timeout=0))


async def test_a_diagnosis_is_read_by_query_from_the_system_domain(server):
    await server.start()
    lonely = d.activity("lonely", wait=1, task_list={"name": "nobody"})
    await server.decide(lonely, d.activity(retry_policy=d.policy(attempts=1)))
    await server.report("Failed", await server.activity(), failure={"reason": "boom"})
    await server.clock.advance(1)
    for _ in range(2):
        found = await server.on("DiagnoseWorkflowExecution")
    answer = await server.call(
        "QueryWorkflow",
        domain=found.domain,
        workflow_execution=found.diagnostic_workflow_execution,
        query={"query_type": "query-diagnostics-report"},
    )
    report = json.loads(answer.query_result.data)
    sections = report["DiagnosticsResult"]
    assert found.domain == "cadence-system" and report["DiagnosticsCompleted"]
    assert sections["Timeouts"]["Issues"][0]["Reason"] == "SCHEDULE_TO_START"
    assert "task list nobody" in sections["Timeouts"]["RootCause"][0]["RootCauseType"]
    assert sections["Failures"]["Issues"][0]["Reason"] == "boom"
    assert "one attempt" in sections["Retries"]["Issues"][0]["Reason"]


@pytest.mark.sqlite
async def test_refresh_offers_tasks_whose_rows_were_lost(server):
    await server.start()
    await server.decide(d.activity(), force_create_new_decision_task=True)
    server.raw._writer.execute("DELETE FROM backlog")
    await server.restart()
    assert await server.activity() is None
    await server.on("RefreshWorkflowTasks")
    assert await server.activity() and await server.decision()


async def test_task_lists_of_a_domain_and_their_partitions(server):
    await server.decision("flows"), await server.activity("steps")
    found = await server.call("GetTaskListsByDomain")
    assert (list(found.decision_task_list_map), list(found.activity_task_list_map)) == (
        ["flows"],
        ["steps"],
    )
    assert found.activity_task_list_map["steps"].pollers[0].identity == "worker"
    partitions = await server.call("ListTaskListPartitions", task_list={"name": "steps"})
    assert [each.key for each in partitions.activity_task_list_partitions] == ["steps"]


async def test_a_global_domain_fails_over_only_to_this_cluster(server):
    day = d.seconds(86400)
    await server.call(
        "RegisterDomain", name="g", is_global_domain=True, workflow_execution_retention_period=day
    )
    domain = (
        await server.call("FailoverDomain", domain_name="g", domain_active_cluster_name="cluster0")
    ).domain
    assert (domain.active_cluster_name, domain.failover_version) == ("cluster0", 0)
    assert not (
        await server.call("ListFailoverHistory", filters={"domain_id": domain.id})
    ).failover_events
    for name, cluster, cause in [("g", "mars", "no cluster"), ("default", "cluster0", "local")]:
        with pytest.raises(BadRequest, match=cause):
            await server.call(
                "FailoverDomain", domain_name=name, domain_active_cluster_name=cluster
            )


async def test_the_cluster_tells_cadence_web_that_it_can_search(server):
    described = await server.call("DescribeCluster")
    (feature,) = described.persistence_info["visibilityStore"].features
    can_search = server.store.backend != "cassandra" or bool(stores.index)
    assert (feature.key, feature.enabled) == ("advancedVisibilityEnabled", can_search)
    assert await server.call("Health") == pb.HealthResponse(ok=True, message="OK")
    assert (await server.call("GetClusterInfo")).supported_client_versions.go_sdk == "1.7.0"
