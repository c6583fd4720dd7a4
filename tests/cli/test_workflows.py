import base64
import json
import os
from pathlib import Path

import pytest

from support.processes import free_port
from tenuto.cli.session import Session
from tenuto.wire import export, methods, pb

HOSTILE = "a\x1b[2J\x9b1m\u202e\x07\rb"


def plain(payload):
    return base64.b64decode(payload["data"]).decode()


def test_the_commands_of_cadences_samples_work_as_typed(cli):
    def typed(line):
        return cli(f"--domain samples-domain {line}")

    typed("domain register")
    started = typed("workflow start --workflow_type T --tl data-claimcheck --et 60")
    assert started.split()[1] in typed("workflow list --open")

    Path("input.json").write_text('{"paper": 1}\n')
    run = cli.start("-w ID --wt tray")
    cli(f"workflow signal -w ID -r {run} -n put -if ./input.json")
    answer = cli(f"workflow query -w ID -r {run} -qt current_state -qcl strong")
    assert answer == '[{"paper": 1}]\n'


def test_every_start_flag_reaches_the_server(alone):
    Path("memo.json").write_text('"x"\n{"y": 2}\n')
    result = alone.run(
        """wf start -wid ID -wt T -tl books -et 1h30m -dt 20 -i '"a" [2]' -wrp 2 -cop 1
        --cron '0 2 * * *' --memo_key 'a b' --memo_file memo.json --header_key h --header_value 3
        --search_attr_key 'CustomKeywordField | CustomIntField|CustomBoolField|CustomDatetimeField'
        --search_attr_value '007 | ["1", 2] | TRUE | 2030-01-31 13:00 +01:00'
        --retry_attempts 3 --retry_interval 2 --retry_backoff 1.5 --retry_max_interval 1m
        --retry_expiration 2d --jitter_start_seconds 5 --first_run_at_time 2060-01-01"""
    )
    assert "No worker polls the task list books" in result.stderr
    started = alone.started()
    assert started["taskList"]["name"] == "books" and plain(started["input"]) == '"a" [2]'
    assert started["executionStartToCloseTimeout"] == "5400s"
    assert started["taskStartToCloseTimeout"] == "20s"
    assert started["cronSchedule"] == "0 2 * * *"
    assert started["cronOverlapPolicy"].endswith("BUFFER_ONE")
    assert started["retryPolicy"] == {
        "initialInterval": "2s",
        "backoffCoefficient": 1.5,
        "maximumInterval": "60s",
        "maximumAttempts": 3,
        "expirationInterval": "172800s",
    }
    assert plain(started["header"]["fields"]["h"]) == "3"
    (record,) = json.loads(alone("wf list -op --format json"))
    assert record["Memo"] == {"a": "x", "b": {"y": 2}} and record["ExecutionTime"] > "2059-12-31T23"
    assert record["SearchAttributes"] == {
        "CustomKeywordField": "007",
        "CustomIntField": [1, 2],
        "CustomBoolField": True,
        "CustomDatetimeField": "2030-01-31T12:00:00+00:00",
    }


def test_the_reuse_policy_takes_cadences_numbers(alone):
    first = alone.start("-w ID -wt T")
    assert "already running" in alone.fails("wf start -w ID -wt T")
    assert alone.start("-w ID -wt T -wrp 3") != first
    alone("wf term -w ID")
    assert alone.fails("wf start -w ID -wt T -wrp 2")
    alone.start("-w ID -wt T --delay_start_seconds 600")
    assert "Begins" in alone("wf desc -w ID")


def test_run_prints_only_the_result_on_standard_output(cli):
    result = cli.run("""wf run -wt echo -i '"é" {"a": 1}'""")
    assert (result.exit_code, json.loads(result.stdout)) == (0, ["é", {"a": 1}])
    assert "ActivityTaskCompleted" in result.stderr
    assert cli("wf run -wt countdown -i 2 -sd") == '"lift-off"\n'
    (last,) = cli.json("wf run -wt echo -i 7")
    assert plain(last["workflowExecutionCompletedEventAttributes"]["result"]) == "7"


def test_a_run_that_does_not_complete_is_a_failure(cli):
    assert cli.fails("""wf run -w ID -wt refuse -i '"no ink"'""").endswith("Failure: no ink\n")
    assert "desk.py" in cli("wf describeid ID") and "no ink" in cli("wf diagnose -w ID")
    assert cli.fails("wf run -wt tray -et 50ms").endswith("timed out.\n")
    for command, ending in [("cancel", "was cancelled."), ("term -re late", "terminated: late")]:
        cli.start("-w ID -wt tray")
        cli(f"wf {command} -w ID")
        assert cli.fails("wf obid ID").endswith(f"{ending}\n")


def test_signals_queries_and_updates(cli):
    cli("""wf signalwithstart -w ID -wt tray -n put -si '"a"'""")
    cli("wf s -w ID -n put -if -", input='"b"')
    assert "current_state" in json.loads(cli("wf query-types -w ID"))
    assert "await self.closed.wait()\n" in cli("wf stack -w ID")
    assert "There is no query 'nope'" in cli.fails("wf query -w ID -qt nope")
    for _ in range(2):
        assert cli("wf update -w ID -n take -i 1 --update_id once") == '["a"]\n'
    assert "rejected: ValueError: Take at least one." in cli.fails("wf update -w ID -n take -i 0")
    assert "failed: Failure: There are only 1." in cli.fails("wf update -w ID -n take -i 5")
    cli("wf s -w ID -n close")
    assert cli("wf observe -w ID").endswith('["b"]\n')
    assert "status is completed" in cli.fails("wf query -w ID -qt current_state -qrc not_open")


def test_a_paused_run_keeps_its_signals(cli):
    cli.start("-w ID -wt tray")
    cli("wf query -w ID -qt current_state")
    cli("wf pause -w ID --reason 'bad deploy'")
    cli("wf s -w ID -n close")
    described = cli("wf desc -w ID")
    assert "paused" in described and "bad deploy" in described
    assert "It was paused: bad deploy" in cli("wf attention --kind paused")
    cli("wf resume -w ID")
    assert "WorkflowExecutionCompleted" in cli("wf ob -w ID")


def test_a_command_that_waits_for_a_resume_says_so(cli):
    cli.start("-w ID -wt tray")
    cli("wf query -w ID -qt current_state")
    commands = ["s -w ID -n put -i 1", "reset -w ID --eid 4 --reason why"]
    assert not any("paused" in cli.run(f"wf {each}").stderr for each in commands)
    cli("wf pause -w ID")
    for each in [*commands, "cancel -w ID"]:
        assert "The run is paused" in cli.run(f"wf {each}").stderr, each


def test_attention_has_the_first_and_the_latest_error(cli):
    cli.start("""-w ID-bug -wt buggy -i '"toner"'""")
    cli.start("-w ID-jam -wt printing")
    cli.until("KeyError: 'toner'", "wf attention --kind failing-decision")
    listed = cli.until("printer jam 1\n", "wf attention --kind retrying_activity")
    assert "toner" not in listed
    (trouble,) = cli.json("wf attention -w ID-jam")
    assert trouble["first"]["message"] == "printer jam 1" != trouble["latest"]["message"]
    assert "raise KeyError(why)" in cli("wf desc -w ID-bug")
    assert cli.json("wf desc -w ID-bug")[0]["troubles"][0]["kind"] == "failing_decision"
    assert "ConnectionError: printer jam" in cli("wf show -w ID-jam")
    for name in ("bug", "jam"):
        cli(f"wf terminate -w ID-{name}")


def test_describe_shows_a_place_in_a_lane(alone):
    assert alone("wf attention") == ""
    alone("lane set --wt T --policy serial_wait")
    for number in range(3):
        alone.start(f"-w ID{number} -wt T")
    described = alone("wf desc -w ID2")
    assert "queued" in described and "type:T, in place 2" in described
    assert "No worker polls the task list default." in alone("wf desc -w ID0")


def test_an_activity_is_finished_by_hand(cli):
    for name in ("a", "b"):
        cli.start(f"-w ID{name} -wt approval")
        cli.until("sign_off          1   started", f"wf desc -w ID{name}")
    assert "double quotes" in cli.fails("wf act complete -w IDa -aid 1 --result yes")
    cli("""wf act complete -w IDa -aid 1 --result '"yes"' --identity ada""")
    assert cli("wf ob -w IDa").endswith('"yes"\n')
    cli("wf act fail -w IDb -aid 1 --reason tenuto.Failure --detail 'over budget'")
    assert "over budget" in cli.fails("wf ob -w IDb")


def test_restart_and_refresh(alone):
    first = alone.start("-w ID -wt T -i 5")
    alone("admin wf rt -w ID")
    (restarted,) = alone.json("wf restart -w ID")
    assert plain(alone.started()["input"]) == "5" and restarted["runId"] != first
    assert "terminated" in alone(f"wf descid ID {first.upper()}")


def test_show_and_export(cli):
    cli("wf run -w ID -wt echo -i", json.dumps("x" * 900))
    rows = cli("wf show -w ID").splitlines()
    assert len(rows) == 12 and "x" * 400 in rows[1] and "x" * 600 not in rows[1]
    assert "x" * 900 in cli("wf show -w ID -maxl 0") and "x" * 900 in cli("wf showid ID -pf")
    assert "activity_type" in cli("wf show -w ID -eid 5")
    assert "events 1 to 11" in cli.fails("wf show -w ID -eid 12")
    points = cli("wf show -w ID --reset_points_only -prt -pev -pdt").splitlines()[1:]
    assert [(row.split()[0], len(row.split()[1])) for row in points] == [("4", 19), ("10", 19)]

    assert cli("wf show -w ID --of saved.json") == "Wrote 11 events to saved.json.\n"
    assert [e.event_id for e in export.read(Path("saved.json").read_bytes())] == [*range(1, 12)]
    assert cli("wf show -w ID --of -") == Path("saved.json").read_text()
    assert "Cannot write no/saved.json" in cli.fails("wf show -w ID --of no/saved.json")
    cli.fails("wf show -w nobody --of saved.json")
    assert os.listdir() == ["saved.json"] and Path("saved.json").stat().st_size


def test_a_history_of_several_pages_is_whole(alone):
    alone.start("-w ID -wt T")
    session = Session(alone.processes.address, alone.domain, 30_000_000)
    for _ in range(1100):
        request = pb.SignalWorkflowExecutionRequest(signal_name="s", **session.run(alone.id))
        session.call(methods.SIGNAL, request)
    session.close()
    assert len(alone("wf show -w ID").splitlines()) == 1103
    alone("wf show -w ID --of long.json")
    assert len(export.read(Path("long.json").read_bytes())) == 1102


def test_replay_of_files_and_of_runs(cli):
    Path("changed.py").write_text(
        "import asyncio, tenuto\n"
        "@tenuto.workflow\n"
        "async def echo(first: int) -> None:\n"
        "    await asyncio.sleep(1)\n"
        "def make(client):\n"
        "    return tenuto.Worker(client, 'default', [echo])\n"
    )
    cli("wf run -w ID -wt echo -i 1")
    cli("wf show -w ID --of saved.json")
    offline = f"--address 127.0.0.1:{free_port()} wf replay cli.desk saved.json"
    assert cli.run(offline).stderr == "1 run can go on.\n"
    assert cli.json("""wf replay cli.desk -q "WorkflowID = 'ID'" """)[0]["error"] is None
    for source in ("changed saved.json", "changed:make -w ID"):
        result = cli.run(f"wf replay {source}")
        assert result.exit_code == 1 and "differs from its history at event 5" in result.stdout
    Path("saved.json").write_text("{}")
    assert "not an array" in cli.run("wf replay cli.desk saved.json").stdout
    cli.start("-w ID2 -wt tray")
    assert "lacks their types" in cli.fails("wf replay changed -w ID2")


def test_large_and_encrypted_payloads(cli, alone):
    Path("large.json").write_text(json.dumps("x" * 3_000_000))
    assert cli("wf run -w ID -wt echo -if large.json") == Path("large.json").read_text() + "\n"
    assert "offloaded to the server" in cli("wf show -w ID")

    Path("keys.py").write_text("import tenuto\nKEYS = tenuto.Payloads(keys={'k1': bytes(32)})")
    alone("""--app keys wf start -w ID -wt T -i '"secret"'""")
    assert "Encrypted with the key k1" in alone("wf show -w ID")
    assert '"secret"' in alone("wf show -w ID", TENUTO_APP="keys")


def test_nothing_that_a_user_wrote_acts_on_the_terminal(cli):
    """`Cli.run` checks every character of each command's output."""
    name, text = f"{cli.id}{HOSTILE}\nforged", json.dumps(HOSTILE, ensure_ascii=False)
    memo = ("--memo_key", "\x1b[1m", "--memo", text)
    assert r"a\x1b[2J\x9b1m\u202e" in cli.fails("wf run -wt refuse -i", text, "-w", name, *memo)
    for line in ("desc", "show", "show -pf", "show -pjson", "l -pf", "l --format {{.WorkflowID}}"):
        printed = cli(f"wf {line} -w", name)
        assert "\nforged" not in printed and printed
    assert json.loads(cli("wf l --format json -w", name))[0]["WorkflowID"] == name
    assert json.loads(cli("wf run -wt echo -i", text)) == HOSTILE
    assert "Invalid query" in cli.fails("wf list -q", HOSTILE)
    assert "Invalid value" in cli.fails("wf signal -w a -n b -if", HOSTILE, code=2)
    assert "No such option" in cli.fails("wf list", f"--{HOSTILE}", code=2)


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        (
            "wf start -wt T -i '{\"a\": }'",
            1,
            "--input is not JSON: Expecting value: line 1 column 7",
        ),
        ("wf start -wt T -if -", 1, "- is empty"),
        ("wf start -wt T -i NaN", 1, "JSON has no NaN"),
        ("wf start -wt T --memo_key 'a b' --memo 1", 2, "--memo_key has 2 keys, for 1 value"),
        ("wf start -wt T --retry_interval 5", 2, "--retry_attempts or --retry_expiration"),
        ("wf start -wt T --search_attr_key No --search_attr_value 1", 1, "no search attribute"),
        ("wf start -wt T --search_attr_key CustomIntField --search_attr_value x", 1, "bad value"),
        ("wf start -wt T --cascope region", 2, "go together"),
        ("wf start -wt T --et soon", 2, "not a duration"),
        ("wf start -wt T -wrp 4", 2, "TerminateIfRunning"),
        ("wf start -wt \udcff", 1, "not valid text"),
        ("wf term -w a -reasn x", 2, "--reasn"),
        ("wf show -w nobody", 1, "nobody"),
        ("wf list --open=maybe", 2, "not a valid boolean"),
        ("wf list --domain nowhere", 1, "no domain 'nowhere'"),
        ("wf listarchived -q x", 1, "has no archive"),
        ("admin queue reset", 1, "no such part"),
        ("-tcp ca.pem wf list", 1, "Cannot read ca.pem"),
        ("-t tchannel wf list", 1, "Use --transport grpc"),
    ],
)
def test_a_mistake_is_named(cli, line, code, cause):
    assert cause in cli.fails(line, code=code)
