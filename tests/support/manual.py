"""Follows a page of the manual as a reader would: save each file, then type each command."""

import re
import shlex
import subprocess
import sys

from support.processes import free_port

BLOCK = re.compile(
    r'^```(python|ini|yaml|console)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL
)
_VARIES = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|\d{4}-\d\d-\d\dT[\d:]{8}Z| in [\d.]+s")
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
_DEV_ADDRESS = re.compile(r"127\.0\.0\.1:([789])833")


async def _type_in(processes, line, worker):
    program, *words = shlex.split(line.replace("\\\n", ""))
    if program == "export":
        processes.env.update(word.split("=", 1) for word in words)
        return ""
    if words[-1] == "&":
        kind, *flags = words[:-1]
        begin = {"server": processes.server, "dev": processes.dev, "worker": worker}
        await begin[kind](*flags)
        return ""
    words, into = (words[:-2], words[-1]) if words[-2:-1] == [">"] else (words, None)
    command = [sys.executable, *([] if program == "python" else ["-m", program]), *words]
    if program == "curl":
        command = ["curl", "--noproxy", "*", *words]
    elif program == "openssl":
        command = [program, *words]
    done = subprocess.run(
        command, cwd=processes.folder, env=processes.env, capture_output=True, text=True, timeout=90
    )
    assert done.returncode == done.stderr.startswith("Error:"), done.stderr
    if into:
        (processes.folder / into).write_text(done.stdout)
        return done.stderr
    return "".join(f"{printed.rstrip()}\n" for printed in (done.stdout + done.stderr).splitlines())


async def follow(processes, page, worker=None):
    """`worker` takes the place of `tenuto worker`."""
    processes.env.pop("PYTEST_ADDOPTS", None)
    whole = _DEV_ADDRESS.sub(lambda found: processes.addresses[int(found[1]) - 7], page.read_text())
    whole = whole.replace("--port 8833", f"--port {processes.ports[1]}")
    whole = whole.replace("8088", web_port := str(free_port()))
    if "$ curl" in whole:
        processes.env["TENUTO_UI_PORT"] = web_port
    for language, file, text in BLOCK.findall(whole):
        if language == "yaml" and not file:
            continue
        if language != "console":
            (processes.folder / file).write_text(text)
            continue
        for line, expected in _COMMAND.findall(text):
            printed = await _type_in(processes, line, worker or processes.polling_worker)
            assert _VARIES.sub("*", printed) == _VARIES.sub("*", expected), (line, printed)
