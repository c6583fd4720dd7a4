import json


def test_a_domain_from_registration_to_deletion(cli):
    cli.domain = f"d{cli.id}"
    cli(
        "d re -oe a@b.c -dmd a=1,b=2 --domain_data_entry 'c=[1,2]' -cl cluster0 -has disabled -st t"
    )
    cli("d u -rd 9 --domain_data b=3 --add_bad_binary abc --reason leaks")
    record = json.loads(cli("d desc --format json"))
    assert record["DomainData"] == {"a": "1", "b": "3", "c": "[1,2]"}
    assert (record["OwnerEmail"], record["RetentionDays"], record["IsGlobal"]) == ("a@b.c", 9, True)
    assert "leaks" in cli(f"d desc --domain_id {record['UUID']}")
    assert cli(f"adm d getdn --domain_id {record['UUID']}") == f"{cli.domain}\n"
    cli("d up --remove_bad_binary abc -oe ''")
    assert cli("d desc --format '{{.BadBinaries}}{{.OwnerEmail}}'") == "[]\n"

    cli.start("-w ID -wt T")
    assert "Deprecate" in cli.fails("d del --yes")
    assert "1 open run" in cli.fails("d deprecate")
    cli("d dep --force")
    assert cli("admin domain list -ps 1 --prefix dID") == ""
    assert cli("adm d l -dep --prefix dID --format {{.Status}}") == "DEPRECATED\n"
    assert "with its 1 run, and there is no terminal" in cli.fails("d del")
    cli("d del --yes")
    assert cli("d list -a -pf --prefix dID") == ""


def test_the_server_answers_for_clusters_and_archives(alone):
    scopes = {
        "attributeScopes": {"region": {"clusterAttributes": {"eu": {"activeClusterName": "x"}}}}
    }
    assert "no cluster 'x'" in alone.fails("d fo --acs-json", json.dumps(scopes))
    assert "no cluster 'x'" in alone.fails("d update -ac x -ft grace")
    assert "one of this server's" in alone.fails("d update -vas enabled -vuri s3://elsewhere")
    assert "SCOPE.NAME:CLUSTER" in alone.fails("d update -acs eu", code=2)
    assert "attributeScopes" in alone.fails("d fo --acs-json []", code=2)
    assert "Give a setting" in alone.fails("d update", code=2)
    assert "never failed over" in alone.run("d lfh").stderr
    alone("d update -acs region.eu:cluster0")
    assert "Active for region.eu" in alone("d desc")
    alone.start("-w ID -wt T -cascope region -caname eu")
    assert alone.started()["activeClusterSelectionPolicy"]["clusterAttribute"]["name"] == "eu"
    assert "its failovers are forced" in alone.fails("d fo -ac cluster0 -fts 5")
    assert "is active in cluster0." in alone("d fo -ac cluster0 -r drill")
    assert len(alone.json("d lfh -a")) == 1
    alone("--do IDlocal d re -gd false")
    assert "is local" in alone.fails("--do IDlocal d fo -ac cluster0")


def test_migration_checks_the_destination(alone):
    line = "d mi --destination_domain default --tasklist default --search_attr CustomIntField:INT"
    result = alone.run(line)
    assert result.exit_code == 1 and result.stdout.count("failed") == 1
    alone("d update -rd 30")
    assert all(check["ValidationResult"] for check in alone.json(line))
    assert "No worker polls" in alone.run(f"{line} --tasklist other").stdout


def test_task_lists(cli, alone):
    alone.start("-wt T -tl books")
    rows = [row.split() for row in alone("tl desc -tl books").splitlines()[1:]]
    assert rows == [["books", "decision", "0", "1"], ["books", "activity", "0", "0"]]
    (served,) = cli.json("admin tasklist describe -tl default -tlt activity")
    assert served["pollers"][0]["identity"] in cli("tl desc -tl default")
    assert "default    activity  1" in cli("adm tl list")
    assert alone("tl lp -tl books -tlt Decision").split()[3:] == ["books", "decision", "cluster0"]


def test_the_cluster(cli):
    cli("adm cl asa --search_attr_key FloorID --search_attr_type 2")
    assert cli.json("cluster get-search-attr")[0][f"Floor{cli.id}"] == "int"
    assert "sqlite" in cli("admin cluster describe", CADENCE_CLI_TRANSPORT_PROTOCOL="grpc")
    assert "serving" in cli("cluster health") and cli.json("cluster nodes") == []


def test_a_schedule_from_creation_to_deletion(alone):
    created = alone(
        """sched c -sid s -ce '0 2 * * *' -wt T -i 7 -st 2100-01-01T00:00:00Z --jitter 5m
        --overlap_policy buffer --buffer_limit 3 --catch_up_policy one --catch_up_window 1h
        --workflow_id_prefix night --retry_attempts 2 --pause_on_failure"""
    )
    assert "It fires next at 2100-01-01T02:" in created
    assert "needs --overlap_policy Concurrent" in alone.fails(
        "sched u -sid s --concurrency_limit 2", code=2
    )
    alone("sched u -sid s -ce '0 3 * * *' --overlap_policy Concurrent --pause_on_failure=false")
    (found,) = alone.json("sched desc -sid s")
    assert found["spec"] == {
        "cronExpression": "0 3 * * *",
        "startTime": "2100-01-01T00:00:00Z",
        "jitter": "300s",
    }
    assert (
        found["policies"]["catchUpWindow"] == "3600s" and "pauseOnFailure" not in found["policies"]
    )
    assert found["action"]["startWorkflow"]["retryPolicy"]["backoffCoefficient"] == 2

    for command in ("terminate", "cancel"):
        assert "schedule delete" in alone.fails(f"wf {command} -w cadence-scheduler:s")
    alone("sched p -sid s -re audit")
    assert "audit" in alone("sched desc -sid s")
    assert alone("sched l -ps 1").splitlines()[1].split()[:3] == ["s", "T", "paused"]
    alone("sched up -sid s --catch_up_policy Skip")
    alone("sched u -sid s -st 2019-01-01 --jitter 0")
    alone("sched bf -sid s -st 2020-01-01 -endt 2020-01-03 --backfill_id b")
    assert "night-2020-01-01T03:00:00Z" in alone.until("night-2020-01-02T03", "wf l -op")
    alone("sched del -sid s")
    assert "no schedule 's'" in alone.fails("sched del -sid s") and alone("sched l") == ""


def test_a_run_is_archived_beside_the_file_and_shown_from_there(alone):
    assert "unless it archives" in alone.fails("d update -rd 0")
    alone("d update -has enabled -vas enabled -rd 0")
    assert "tenuto.db-archive" in alone("d desc")
    run_id = alone.start("-w ID -wt Flow -tl tasks -et 60 -i 17")
    alone("wf terminate -w ID")
    alone.until("the archive", f"wf describe -w ID -r {run_id}")
    assert run_id in alone("wf listarchived -q", f"WorkflowID = '{alone.id}'")
    assert "17" in alone(f"wf show -w ID -r {run_id}")
    assert "give a run id" in alone.fails("wf show -w ID")
    alone("d update -vas disabled")
    assert "(disabled)" in alone("d desc")


def test_a_server_refuses_an_archive_that_it_cannot_open(cli):
    assert "no known scheme" in cli.fails("server --archive ftp://secret@host/a")
