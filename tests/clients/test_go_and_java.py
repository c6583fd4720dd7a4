"""Programs on Cadence's official Go and Java clients, which also call and serve our SDK."""

import asyncio
import contextlib
import json
import subprocess
from pathlib import Path

import pytest

import tenuto
from support.manual import follow

pytestmark = [pytest.mark.clients, pytest.mark.timeout(900)]

HERE = Path(__file__).parent


def go(folder):
    subprocess.run(["go", "build", "-o", folder / "tour", "."], cwd=HERE / "go", check=True)
    return [folder / "tour"]


def java(folder, *settings):
    listed = folder / "classpath"
    goal = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:build-classpath"
    resolve = ["mvn", "-q", "-B", goal, f"-Dmdep.outputFile={listed}", *settings]
    subprocess.run(resolve, cwd=HERE / "java", check=True)
    path = listed.read_text()
    subprocess.run(
        ["javac", "--release", "25", "-cp", path, "-d", folder, HERE / "java/Tour.java"], check=True
    )
    return ["java", "-cp", f"{folder}:{path}", "Tour"]


@tenuto.activity
async def reverse(text: str) -> str:
    return text[::-1]


@tenuto.workflow
async def greet(name: str, times: int) -> str:
    return name * times


shout = tenuto.Activity.named("shout", returns=str)


@tenuto.workflow
async def borrow(language: str) -> list[str]:
    child = tenuto.Workflow.named({"go": "main.child", "java": "Child::run"}[language], returns=str)
    seen = [
        await shout.options(task_list=language)("é from python"),
        await child.options(task_list=language)("child"),
    ]
    tour = await tenuto.start_child(tenuto.Workflow.named("tour").options(task_list=language), "a")
    await tour.signal(tenuto.Signal.named("finish"))
    seen.append((await tour.result())["activity"])
    if language == "go":
        async with tenuto.session(task_list="go") as session:
            assert await tenuto.Activity.named("main.where")() == session.resource
    return seen


def export_a_receipt(processes, language):
    start = ["-w", "receipt", "--wt", "receipt", "--tl", language, "--et", "60", "-i", '"paid"']
    processes.run("workflow", "signalwithstart", *start, "-n", "sign", "--si", '"ada"')
    observed = processes.run("workflow", "observe", "-w", "receipt")
    processes.run("workflow", "show", "-w", "receipt", "--of", "receipt.json")
    return observed.stdout


def replay(command, code, folder):
    words = [*command, "replay", code, folder / "receipt.json"]
    return subprocess.run(words, capture_output=True, text=True)


@pytest.mark.parametrize("transport", ["grpc", "tchannel"])
@pytest.mark.parametrize("build", [go, java])
async def test_a_tour_and_the_replay_of_an_export(processes, build, transport):
    settings, where = [], [processes.address]
    if transport == "tchannel":
        settings = ["-Dcadence.version=3.12.0"] if build is java else []
        where = [transport, f"127.0.0.1:{processes.port + 100}"]
    command = build(processes.folder, *settings)
    server = await processes.server()
    async with (
        tenuto.connect(processes.address) as client,
        tenuto.Worker(client, "python", [reverse, borrow, greet], resources={processes.address: 1}),
    ):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        program = await asyncio.create_subprocess_exec(*command, *where, **pipes)
        try:
            async with asyncio.timeout(90):
                seen = json.loads(await program.stdout.readline())
                borrowed = await client.execute(borrow.options(task_list="python"), build.__name__)
                signed = await asyncio.to_thread(export_a_receipt, processes, build.__name__)
        finally:
            program.kill()
            await program.communicate()

    assert borrowed == ["É FROM PYTHON", "child!", "A"]
    assert ("@" in seen.pop("session", "")) == (build is go)  # A session has its host's own list.
    assert seen.pop("python session", None) == ("cba" if build is go else None)
    assert seen == {
        "version": 2,
        "activity": "ADA",
        "child": "ada!",
        "python": "ecarg",
        "python child": "adaada",
        "queries": ["", "grace", "grace"],
        "found": 1,
    }
    assert '"level":"error"' not in server.log.read_text()

    assert signed.endswith('"PAID!ada"\n')
    same, changed = (replay(command, code, processes.folder) for code in ("receipt", "changed"))
    assert same.returncode == 0, same.stderr
    assert changed.returncode and "nondeterministic" in changed.stderr.lower(), changed.stderr


async def test_the_walk_through_of_regions_with_a_go_worker_for_each_cluster(processes):
    command, workers = go(processes.folder), []

    async def begin(*_):
        for address in processes.addresses:
            worker = subprocess.Popen([*command, "orders", address], stdin=subprocess.PIPE)
            workers.append(stack.enter_context(worker))
            stack.callback(worker.kill)
        while "Last poll" not in processes.run("tasklist", "describe", "--tl", "default").stdout:
            assert workers[0].poll() is None

    with contextlib.ExitStack() as stack:
        await follow(processes, HERE.parent.parent / "docs/regions.md", begin)
        assert [worker.poll() for worker in workers] == [None] * 3
