import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import decisions as d
from support.clock import EPOCH
from tenuto.search import attributes, parser
from tenuto.store import sql_search
from tenuto.wire import limits, pb
from tenuto.wire.errors import BadRequest
from tenuto.wire.values import timestamp

RUNS = {
    "a": {"Int": 1, "Keyword": "red", "String": "The Quick brown fox", "Bool": True, "Double": 0.5},
    "b": {"Int": 2, "Keyword": ["red", "blue"], "Datetime": "2030-06-01T02:00:00.123456789+02:00"},
    "c": {"Int": 10, "Keyword": "it's 100%", "String": "quickly", "Bool": False, "Double": 2},
    "d": {},
}


def custom(values):
    fields = {f"Custom{kind}Field": d.data(json.dumps(v).encode()) for kind, v in values.items()}
    return {"indexed_fields": fields}


@pytest.fixture
async def runs(server, monkeypatch):
    """A minute apart: a completed, b failed, c open, and d an open cron run that has not begun."""
    if server.engine.commits.cache._capacity == 0:
        monkeypatch.setattr(sql_search, "_FEW", 0)  # The plan for common values.
    for id, values in RUNS.items():
        extra = (
            {"cron_schedule": "@daily", "workflow_type": {"name": "Nightly"}} if id == "d" else {}
        )
        await server.start(id, search_attributes=custom(values), **extra)
        if id in "ab":
            await server.decide(d.complete() if id == "a" else d.fail())
        await server.clock.jump(60)
    return server


async def ids(server, query="", call="ListWorkflowExecutions", **fields):
    found, token = [], b""
    fields |= {"query": query} if query else {}
    while True:
        page = await server.call(call, next_page_token=token, **fields)
        assert page.executions or not token
        found += [each.workflow_execution.workflow_id for each in page.executions]
        if not (token := page.next_page_token):
            return "".join(found)


QUERIES = {
    "": "dcba",
    "WorkflowID = 'b'": "b",
    'WorkflowType = "Flow" and CloseTime = missing': "c",
    "CloseTime != missing": "ba",
    "CloseStatus = 1": "b",
    "CloseStatus = 'completed'": "a",
    "CloseStatus != 'FAILED'": "dca",
    "ExecutionStatus = 'pending'": "d",
    "ExecutionStatus = 3": "b",
    'IsCron = "true" AND CloseTime = missing': "d",
    "StartTime > '2030-01-01T01:01:00+01:00' AND StartTime <= '2030-01-01T00:02:00Z'": "c",
    f"StartTime between {EPOCH * 1000} and {EPOCH * 1000 + 60 * 10**9}": "ba",
    "ExecutionTime > '2030-01-01T12:00:00Z'": "d",
    "HistoryLength >= 5 AND NumClusters = 1": "ba",
    "WorkflowID = 'a' OR WorkflowID = 'b' AND CloseStatus = 0": "a",
    "(WorkflowID = 'a' or WorkflowID = 'b') and (CloseStatus = 1)": "b",
    "(WorkflowType = 'Flow' OR WorkflowID = 'a' OR WorkflowID = 'd') AND StartTime > 0": "dcba",
    "WorkflowType = 'Nightly' OR WorkflowID = 'a' ORDER BY CloseTime": "ad",
    "WorkflowID IN ('a', \"d\", 7)": "da",
    "WorkflowID not in ('a')": "dcb",
    "WorkflowType LIKE 'ni_h'": "d",
    "CustomIntField < 10": "ba",
    "CustomIntField = '2'": "b",
    "CustomIntField NOT BETWEEN 2 AND 10": "da",
    "CustomIntField = missing": "d",
    "CustomKeywordField = 'red'": "ba",
    "CustomKeywordField = 'red' AND CustomKeywordField = 'blue' AND CustomIntField = 2": "b",
    "CustomKeywordField = 'RED'": "",
    "CustomKeywordField <> 'blue'": "dca",
    r"`CustomKeywordField` = 'it\'s 100%'": "c",
    r"CustomKeywordField LIKE '%s 100\%'": "c",
    "CustomKeywordField = 'it''s 100%' OR CustomBoolField = true": "ca",
    "CustomStringField = 'quick BROWN'": "a",
    "CustomStringField = 'quick'": "a",
    "CustomStringField like 'Quick'": "ca",
    "CustomStringField like 'quick-br'": "a",
    "CustomStringField = '???'": "",
    "CustomBoolField = 'false'": "c",
    "CustomDoubleField >= 1e0": "c",
    "CustomDatetimeField = '2030-06-01T00:00:00.123456789Z'": "b",
    "WorkflowID = 'x'' OR 1=1; DROP TABLE listings; --'": "",
    "ORDER BY StartTime": "abcd",
    "order by CustomIntField desc": "cbad",
    "CustomKeywordField = 'red' ORDER BY StartTime ASC": "ab",
    "ORDER BY CloseTime DESC": "badc",
    "ORDER BY CustomDoubleField": "acdb",
    "ORDER BY WorkflowType ASC": "cbad",
    " OR ".join(f"(WorkflowID = '{id}')" for id in [*range(1500), "c"]): "c",
}


async def test_the_language_with_every_page_size(runs):
    for query, expected in QUERIES.items():
        for size in (0, 1, 3):
            assert await ids(runs, query, page_size=size) == expected, query[:200]
        assert (await runs.call("CountWorkflowExecutions", query=query)).count == len(expected)
    assert await ids(runs, "ORDER BY StartTime", "ScanWorkflowExecutions", page_size=2) == "dcba"


AWKWARD = {
    "a": {"Int": [-3, 2**63 - 1], "Keyword": ["É*?\\\n.", "z"], "String": "", "Double": -0.0},
    "b": {"Int": 2**63 - 2, "Keyword": "", "String": ["one two", "STRASSE"], "Double": 1e300},
    "c": {"Int": [], "Keyword": ["$x", "\U0001f600"], "String": "Straße two_three"},
    "d": {"Int": -1, "Keyword": "\uffff" + "k" * 600},
}
AWKWARD_QUERIES = {
    f"CustomIntField = {2**63 - 2}": "b",
    "CustomIntField = -1.0": "d",
    "CustomIntField IN (-1.5, -0.5)": "",
    "CustomIntField > -1.5 AND CustomIntField <= -0.5": "da",
    "CustomIntField BETWEEN -2 AND 5": "d",
    "CustomIntField = missing": "c",
    "ORDER BY CustomIntField": "adbc",
    "ORDER BY CustomIntField DESC": "abdc",
    "ORDER BY CustomKeywordField": "bcad",
    "ORDER BY CustomKeywordField DESC": "cdab",
    "ORDER BY CustomBoolField": "dcba",
    "ORDER BY IsCron": "dcba",
    "CustomDoubleField = 0": "a",
    "CustomKeywordField = '' OR CustomKeywordField = '$x'": "cb",
    "CustomKeywordField > '\uffff'": "dc",
    "CustomKeywordField LIKE ''": "dcba",
    "CustomKeywordField LIKE 'é'": "",
    r"CustomKeywordField LIKE 'É*?\\_.'": "a",
    "CustomKeywordField LIKE '*' OR CustomKeywordField LIKE '?' OR CustomKeywordField LIKE '.'": "",
    "CustomKeywordField NOT LIKE '_%K%k%K'": "cba",
    f"CustomKeywordField LIKE '_{'K' * 600}'": "d",
    "CustomStringField != missing": "cba",
    "CustomStringField = ''": "a",
    "CustomStringField IN ('strasse', 'none')": "cb",
    "CustomStringField = 'two'": "b",
    "CustomStringField = 'two strasse'": "",
}


async def test_awkward_values(server):
    for id, values in AWKWARD.items():
        await server.start(id, search_attributes=custom(values))
        await server.clock.jump(1)
    for query, expected in AWKWARD_QUERIES.items():
        assert await ids(server, query, page_size=1) == expected, query[:200]


@pytest.mark.parametrize(
    ("query", "cause", "place"),
    [
        ("WorkflowId = 'a'", r'invalid search attribute "WorkflowId" \(did you mean WorkflowID', 1),
        ("WorkflowID = 'a' AND", "Invalid query. Expected \\(, an attribute", 21),
        ("WorkflowID == 'a'", "Expected a number, a quoted string", 13),
        ("WorkflowID = 'a", "Invalid query", 14),
        ("WorkflowID = a", "a quoted string", 14),
        ("NOT WorkflowID = 'a'", "Invalid query", 5),
        ("CloseTime IS NULL", "Invalid query", 11),
        ("StartTime > '01/02/2030'", "with its zone", 13),
        ("StartTime > '2030-01-02'", "with its zone", 13),
        ("CloseStatus = 'done'", "one of COMPLETED", 15),
        ("CustomIntField = 99999999999999999999", "a number", 18),
        ("CustomDoubleField = 'nan'", "a number", 21),
        ("CustomDoubleField = " + "9" * 400, "a number", 21),
        ("RunID LIKE '" + "a" * 3000 + "'", "longer than any value", 12),
        ("CustomIntField LIKE '1'", "LIKE needs text", 1),
        ("ORDER BY CustomStringField", "invalid order by attribute", 10),
        ("ORDER BY StartTime, RunID", "Invalid query", 19),
    ],
)
async def test_a_bad_query_is_pointed_at(server, query, cause, place):
    with pytest.raises(BadRequest, match=cause) as caught:
        await ids(server, query)
    first, _, pointer = str(caught.value).splitlines()
    assert f"at character {place}:" in first and pointer == " " * (place - 1) + "^"


async def test_queries_past_the_limits_are_refused(server):
    nested = "RunID = 'a'"
    for depth in range(limits.QUERY_DEPTH + 1):
        nested = f"RunID = 'a' {'AND' if depth % 2 else 'OR'} ({nested})"
    huge = {
        "nested": nested,
        "values": f"RunID IN ({','.join('1' * (limits.QUERY_VALUES + 1))})",
        "characters": " " * (limits.QUERY_CHARACTERS + 1),
    }
    for cause, query in huge.items():
        with pytest.raises(BadRequest, match=cause):
            await ids(server, query)
    assert await ids(server, "(" * 50_000 + "RunID = 'a'" + ")" * 50_000) == ""
    with pytest.raises(BadRequest, match="page token"):
        await server.call(
            "ListWorkflowExecutions", next_page_token=b"\x92\xcf" + b"\xff" * 8 + b"\xa0"
        )


WORDS = ["RunID", "CloseTime", "CustomIntField", "CustomStringField", "IsCron", "=", "!=", "<", "("]
WORDS += [
    ")",
    ",",
    "and",
    "or",
    "not",
    "in",
    "between",
    "like",
    "order by",
    "missing",
    "'x'",
    "1",
    "\\",
]


@given(st.lists(st.sampled_from(WORDS), max_size=8).map(" ".join) | st.text(max_size=20))
def test_any_text_is_parsed_or_refused_with_its_place(text):
    try:
        assert parser.parse(text, attributes.DEFAULTS).order_by
    except BadRequest as error:
        assert "at character" in str(error)


async def test_the_open_and_closed_lists(runs):
    async def listed(which, **fields):
        return await ids(runs, call=f"List{which}WorkflowExecutions", page_size=1, **fields)

    assert (await listed("Open"), await listed("Closed")) == ("dc", "ba")
    assert await listed("Open", type_filter={"name": "Nightly"}) == "d"
    assert await listed("Closed", execution_filter={"workflow_id": "a"}) == "a"
    assert await listed("Closed", status_filter={"status": 2}) == "b"
    assert await listed("Closed", start_time_filter={"latest_time": timestamp(EPOCH)}) == "a"
    with pytest.raises(BadRequest, match="no archive"):
        await listed("Archived")


async def test_a_list_agrees_with_describe_and_shows_each_change_at_once(server):
    memo = {"fields": {"k": d.data(b"v")}}
    await server.start(memo=memo, search_attributes=custom({"Int": 1, "Bool": True}))
    task = await server.decision()
    batch = {"task_token": task.task_token, "decisions": [d.upsert(CustomIntField=b"2"), d.child()]}
    await server.call("RespondDecisionTaskCompleted", **batch)
    assert await ids(server, "CustomIntField = 1") == ""
    assert await ids(server, "CustomIntField = 2 AND CustomBoolField = true") == "w"
    await server.clock.advance(1)
    await server.decide(d.complete())
    for listed in (await server.call("ListWorkflowExecutions")).executions:
        described = (
            await server.describe(listed.workflow_execution.workflow_id)
        ).workflow_execution_info
        described.ClearField("auto_reset_points")
        listed.search_attributes.SetInParent()
        assert listed == described


async def test_paging_is_stable_while_runs_start_and_close(server):
    await asyncio.gather(*(server.start(id) for id in "abcdef"))
    page = await server.call("ListWorkflowExecutions", page_size=3)
    await server.clock.advance(1)
    await server.start("new")
    await server.decide(d.complete())
    rest = await server.call("ListWorkflowExecutions", next_page_token=page.next_page_token)
    found = [each.workflow_execution.workflow_id for each in (*page.executions, *rest.executions)]
    assert sorted(found) == list("abcdef")


async def test_pages_are_bounded_in_bytes_and_domains_stay_apart(server):
    for id in "abc":
        await server.start(id, memo={"fields": {"k": d.data(bytes(1_500_000))}})
    assert len((await server.call("ListWorkflowExecutions")).executions) == 1
    assert sorted(await ids(server)) == list("abc")
    await server.call(
        "RegisterDomain", name="shop", workflow_execution_retention_period=d.seconds(86400)
    )
    run_id = await server.start(search_attributes=custom({"Int": 1}))
    for query in ("", f"RunID = '{run_id}'", "CustomIntField = 1", "CustomIntField > 0"):
        assert await ids(server, query, domain="shop") == ""


async def test_an_added_attribute_can_be_set_and_searched_after_a_restart(server):
    region = {"search_attributes": {"indexed_fields": {"Region": d.data(b'"eu"')}}}
    with pytest.raises(BadRequest, match="add-search-attr"):
        await server.start(**region)
    for _ in range(2):
        await server.call(
            "AddSearchAttribute", search_attribute={"Region": attributes.Kind.KEYWORD}
        )
    for bad in ({"Region": 3}, {"RunID": 2}, {"a b": 2}, {"New": 0}, {}):
        with pytest.raises(BadRequest):
            await server.call("AddSearchAttribute", search_attribute=bad)
    await server.restart()
    await server.start(**region)
    assert await ids(server, "Region = 'eu'") == "w"
    keys = (await server.call("GetSearchAttributes")).keys
    assert (keys["Region"], keys["StartTime"]) == (
        pb.INDEXED_VALUE_TYPE_KEYWORD,
        pb.INDEXED_VALUE_TYPE_INT,
    )
