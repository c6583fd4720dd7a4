import contextlib
from pathlib import Path

import pytest

from tenuto.cli.session import Session
from tenuto.wire import methods, pb

POLL = methods.cadence(pb.PollForDecisionTaskRequest, pb.PollForDecisionTaskResponse)
DECIDE = methods.cadence(
    pb.RespondDecisionTaskCompletedRequest, pb.RespondDecisionTaskCompletedResponse
)
BATCH = "wf reset-batch --reset_type FirstDecisionCompleted --reason audit"


def decide(cli, checksum):
    """As a Go worker would, which sends a checksum."""
    with contextlib.closing(Session(cli.processes.address, cli.domain, 30_000_000)) as session:
        poll = POLL.request.parse(b"")
        poll.domain, poll.task_list.name, poll.binary_checksum = cli.domain, "default", checksum
        token = session.call(POLL, poll).task_token
        done = pb.RespondDecisionTaskCompletedRequest(task_token=token, binary_checksum=checksum)
        session.call(DECIDE, done)


def point(cli, flags):
    """Reset the first run, and say at which event the new one branched off."""
    (done,) = cli.json(f"wf reset -w ID -r {cli.first} --reason test --reset_type {flags}")
    events = cli.json(f"wf show -w ID -r {done['runId']}")
    (ending,) = (e for e in events if "decisionTaskFailedEventAttributes" in e)
    return int(ending["eventId"])


def test_each_reset_type(alone):
    alone.first = alone.start("-w ID -wt T")
    assert "no completed decision" in alone.fails(
        "wf reset -w ID --reset_type LastDecisionCompleted --dry_run"
    )
    decide(alone, "good")  # Events 2 to 4.
    for checksum in ("bad", "bad"):  # 6, 8 and 9, and then 11, 13 and 14.
        alone("wf signal -w ID -n one")
        alone("wf signal -w ID -n two")
        decide(alone, checksum)
    second = alone.json("wf show -w ID -eid 9")[0]["eventTime"]
    assert alone("wf desc -w ID --reset_points_only").split()[-1] == "9"

    assert point(alone, "FirstDecisionCompleted") == 4
    assert point(alone, "lastdecisioncompleted") == 14
    assert point(alone, "LastDecisionCompleted --decision_offset -1") == 9
    assert point(alone, "LastDecisionCompleted --decision_offset -7") == 4
    assert point(alone, "BadBinary --reset_bad_binary_checksum bad") == 9
    assert point(alone, f"DecisionCompletedTime --earliest_time {second}") == 9
    assert point(alone, f"DecisionCompletedTime --latest_time {second}") == 9
    assert point(alone, "DecisionCompletedTime -et 1h") == 4
    for flags, event in [("First", 3), ("Last", 13)]:
        line = f"wf rs -w ID -r {alone.first} --reset_type {flags}DecisionScheduled --re test"
        result = alone.run(line)
        assert result.exit_code == 0 and f"is event {event} of" in result.stderr
    for flags, cause in [
        ("BadBinary --reset_bad_binary_checksum other", "no decision by the binary 'other'"),
        ("DecisionCompletedTime -lt 2001-01-01", "no completed decision up to 2001-01-01T00:00"),
        ("LastContinuedAsNew", "does not continue"),
    ]:
        assert cause in alone.fails(f"wf reset -w ID --dry_run --reset_type {flags}")


def test_last_continued_as_new_resets_the_run_before(cli):
    cli("wf run -w ID -wt countdown -i 1")
    before = cli.started()["continuedExecutionRunId"]
    result = cli.run("wf reset -w ID --reset_type LastContinuedAsNew --reason again")
    assert f"event 10 of run {before}" in result.stderr
    assert cli("wf observe -w ID").endswith('"lift-off"\n')


def test_signals_are_applied_again_unless_skipped(cli):
    first = cli.start("-w ID -wt tray")
    cli("wf query -w ID -qt current_state")
    cli("wf s -w ID -n put -i 1")
    for flag, papers in [("", "[1]\n"), ("--skip_signal_reapply", "[]\n")]:
        cli(f"wf reset -w ID --event_id 4 --reason test {flag}")
        assert cli("wf query -w ID -qt current_state -qcl strong") == papers
    cli("wf s -w ID -n close")
    followed = cli.run(f"wf observe -w ID -r {first}")
    assert followed.exit_code == 0 and followed.stderr.count("It goes on as run") == 2


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("reset -w a --reason r", "either --event_id or --reset_type"),
        ("reset -w a --event_id 4", "Give a --reason"),
        ("reset -w a --dry_run --reset_type BadBinary", "--reset_bad_binary_checksum"),
        ("reset -w a --dry_run --reset_type DecisionCompletedTime", "either --earliest_time"),
        ("reset -w a --dry_run --event_id 4 --decision_offset -1", "needs --reset_type Last"),
        ("reset-batch --dry_run --reset_type BadBinary", "either --input_file or --query"),
        ("reset-batch --dry_run -lq x", "with --reset_type"),
    ],
)
def test_flags_that_do_not_fit_are_refused(cli, flags, cause):
    assert cause in cli.fails(f"wf {flags}", code=2)


def outcomes(cli, line):
    return {each["workflow_id"][len(cli.id) :]: each["outcome"] for each in cli.json(line)}


def test_a_batch_by_query(cli):
    for name in "abc":
        cli(f"wf run -w ID{name} -wt echo")
    query = """-lq "WorkflowID LIKE 'ID'" """
    counted = """wf count -q "WorkflowID LIKE 'ID'" """
    assert "no terminal to confirm it on. Add --yes." in cli.fails(f"{BATCH} {query}")
    assert cli(f"{BATCH} {query} --dry_run").count("1 finished step would run again") == 3
    assert cli(counted) == "3\n"

    Path("keep.txt").write_text(f"{cli.id}a\n")
    spared = """--exclude_file keep.txt --exclude_query "WorkflowID = 'IDb'" """
    assert outcomes(cli, f"{BATCH} {query} {spared} --yes") == {"c": "reset"}
    again = cli.run(f"{BATCH} {query} --yes --input_parallism 8")
    assert again.stderr.endswith("its workflow id: 1 run.\n3 reset.\n") and cli(counted) == "7\n"


def test_a_batch_by_file_skips_and_goes_on_after_a_failure(cli):
    cli("wf run -w IDdone -wt echo")
    old = cli.start("-w IDold -wt tray")
    cli("wf query -w IDold -qt current_state")
    cli("wf restart -w IDold")
    cli.start("""-w IDbug -wt buggy -i '"x"'""")
    cli.until("DecisionTaskFailed", "wf show -w IDbug")
    Path("ids.tsv").write_text(f"{cli.id}done\n{cli.id}old\t{old}\n{cli.id}bug\n")

    def chosen(flag):
        found = outcomes(cli, f"{BATCH} -if ids.tsv --dry_run --{flag}")
        return [name for name, outcome in found.items() if outcome != "skipped"]

    assert chosen("skip_current_open") == ["done"]
    assert chosen("skip_current_completed") == ["old", "bug"]
    assert chosen("skip_base_is_not_current") == ["done", "bug"]
    assert chosen("only_non_deterministic") == ["bug"]
    cli("wf term -w IDbug")

    result = cli.run(f"{BATCH} -if - --yes", input=f"nobody\n{cli.id}done\n")
    assert (result.exit_code, result.stderr) == (1, "1 failed, 1 reset.\n")
    assert [row.split()[1] for row in result.stdout.splitlines()] == ["Outcome", "failed", "reset"]


def test_a_saved_list_is_a_file_of_ids(cli):
    cli("wf run -w 'ID with spaces' -wt echo")
    Path("saved.txt").write_text(cli("wf list -w 'ID with spaces'"))
    assert outcomes(cli, f"{BATCH} -if saved.txt --yes") == {" with spaces": "reset"}
