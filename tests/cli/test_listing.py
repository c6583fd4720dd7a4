import json

import pytest


@pytest.fixture
def filled(alone):
    """Runs 0 to 4 are open, 5 to 11 are terminated, and the id of 11 is open again."""
    for number in range(12):
        alone.start(f"-w r{number} -wt {'Odd' if number % 2 else 'Even'}")
        if number > 4:
            alone(f"wf term -w r{number}")
    alone.start("-w r11 -wt Odd")
    return alone


def test_filters_and_pages(filled):
    def found(line):
        return " ".join(filled(f"wf {line} --format '{{{{.WorkflowID}}}}'").split())

    assert found("list") == "r11 r10 r9 r8 r7 r6 r5"
    assert found("list --open=true -wt Even") == "r4 r2 r0"
    assert found("list -op=false -w r5 -s term -et 1h") == "r5"
    assert found("listall -s failed") == found("la -lt '2 days ago'") == ""
    assert found("la --exclude_query 'CloseTime = missing' -wt Odd") == "r9 r7 r5"
    either = "WorkflowID = 'r1' OR WorkflowID = 'r6' OR WorkflowID = 'r2' order by StartTime asc"
    assert found(f'l -q "{either}"') == "r1 r2 r6" and found(f'l -op -q "{either}"') == "r1 r2"
    assert found("""l -w "it's \\\\" """) == ""
    assert found("l -ps 2") == "r11 r10" and "There are more" in filled.run("wf l -ps 2").stderr
    assert found("l -ps 2 --more") == found("l -ps 7") and not filled.run("wf l -ps 7").stderr
    assert len(found("scan -ps 5").split()) == 13
    assert (filled("wf count"), filled("wf cnt -q 'CloseTime = missing'")) == ("13\n", "6\n")


def test_formats(alone):
    empty = alone.run("wf list")
    assert not empty.stdout and "add --open" in empty.stderr
    assert json.loads(alone("wf list --format json")) == []
    run = alone.start("""-w 注文 -wt T --memo_key note --memo '{"a": 1}'""")
    alone.start("-w abcde -wt T")
    table = alone("wf l -op -pme").splitlines()
    assert [row[:13] for row in table[:2]] == ["Workflow  Typ", "abcde     T  "]
    assert table[2].startswith("注文      T") and table[2].endswith('note={"a": 1}')
    template = "{{.RunID}},{{ .Memo.note.a }},{{json .Memo}},{{.EndTime}}"
    assert alone("wf l -op -w 注文 --format", template) == f'{run},1,{{"note":{{"a":1}}}},\n'
    assert alone.json("wf l -op")[1]["workflowExecution"]["runId"] == run
    assert "There is no field Nope" in alone.fails("wf l -op --format {{.Nope}}", code=2)
    assert "{{.Field}}" in alone.fails("wf l --format '{{range .}}'", code=2)
