import re
from pathlib import Path

import pytest

from tenuto.configuring import FILE_BYTES, BadSetting, Layers, leaves
from tenuto.node.config import Config, gather

CLEAN = "store: sqlite:///a.db\nsearchIndex: http://b\nlog:\n  level: warning\nui:\n  enabled: no\n"


def read(data):
    layers = Layers(Config)
    layers.add_file("a.yaml", data if isinstance(data, bytes) else data.encode())
    return layers.settle()


def test_flags_override_variables_and_those_the_file(tmp_path):
    (file := tmp_path / "a.yaml").write_text("listen: {host: a, port: 1}\narchive: [x]\ncluster: c")
    variables = {"TENUTO_LISTEN_PORT": "2", "TENUTO_ARCHIVE": "y z", "TENUTO_CLUSTER": ""}
    config = gather(str(file), variables, {}).settle()
    assert (config.listen.host, config.listen.port) == ("a", 2)
    assert (config.archive, config.cluster) == (("y", "z"), "c")
    assert gather(str(file), variables, {"listen.port": ("--port", "3")}).settle().listen.port == 3


def test_what_kubernetes_sets_for_a_service_named_tenuto_is_no_setting():
    variables = {"TENUTO_PORT": "tcp://127.0.0.1:7833", "TENUTO_SERVICE_HOST": "127.0.0.1"}
    assert gather(None, variables, {}).settle() == Config()


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "---\n# Ours.\n\n" + CLEAN + "listen:\narchive:\n  -\n",
        CLEAN.replace("searchIndex", "search_index").replace("warning", "WARNING"),
        CLEAN.replace("store", "Store").replace("no", "'False'"),
        CLEAN.replace("  level: warning", "  <<: {level: error}\n  level: warning"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(data):
    assert read(data) == read(CLEAN) != Config()


def test_text_stays_as_it_was_typed_and_one_item_is_a_list():
    config = read("cluster: 007\nadvertise: no\narchive: 2027-01-01")
    assert (config.cluster, config.advertise, config.archive) == ("007", "no", ("2027-01-01",))
    assert read("") == read("# Nothing yet.\n") == Config()


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("\nstroe: x", "a.yaml, line 2: There is no key stroe. Did you mean store?"),
        ("level: info", "line 1: There is no key level. Did you mean level under log?"),
        ("log.level: info", "Did you mean level under log?"),
        ("log: {zzz: 1}", "There is no key log.zzz. It may be level, format."),
        ("log:\n  level: warn", "line 2: log.level: There is no 'warn'. Did you mean warning?"),
        (
            "store: a\nlisten:\n  port: 70000",
            "line 3: listen.port: It needs a whole number from 0 to 65535, but got 70000.",
        ),
        (
            "ui:\n  enabled: perhaps",
            "line 2: ui.enabled: It needs true or false, but got 'perhaps'.",
        ),
        ("ui: {port: 1.5}", "ui.port: It needs a whole number from 0 to 65535, but got 1.5."),
        ("ui: {port: yes}", "but got true."),
        ("ui: {port: [1]}", "but got a list."),
        ("ui: {port: {password: hunter2}}", "but got keys with values."),
        (f"ui: {{port: {'x' * 99}}}", f"but got '{'x' * 59}... (cut short)."),
        ("metrics:\n  statsd: {prefix: a}", "line 2: metrics.statsd: It needs the key hostPort."),
        (
            "metrics:\n  statsd:\n    hostPort: a\n    flushBytes: 1MB",
            "a.yaml, line 4: metrics.statsd.flushBytes: It needs a whole number from 512 to 65000, "
            "but got '1MB'. Write the number without a unit.",
        ),
        ("archive:\n- a\n- [b]", "line 3: archive[1]: It takes one value."),
        ("listen: 7833", "line 1: listen: It needs keys with values"),
        ("store: a\nSTORE: b", "line 2: store is given twice."),
        ("log:\n\tlevel: info", "line 2: This is not YAML"),
        ("just words", "a.yaml: It needs keys with values"),
        ("? [a]\n: b", "A key must be a name."),
        ("listen: {port: 2027-13-45}", "line 1: listen.port: month must be"),
        ("store: !!python/name:os.getcwd []", "line 1: store: It takes one value."),
        pytest.param("store: " + "[" * 5000, "nested too deeply", id="deep"),
        pytest.param("#" * (FILE_BYTES + 1), "above the limit", id="large"),
        (b"store: \xe9t\xe9", "not UTF-8"),
    ],
)
def test_a_mistake_is_refused_with_its_place(text, why):
    with pytest.raises(BadSetting, match=re.escape(why)):
        read(text)


def test_a_refusal_does_not_quote_a_password():
    with pytest.raises(BadSetting) as refusal:
        read("store: 'postgresql://me:hunter2@host/db")
    assert "hunter2" not in str(refusal.value)


def test_the_command_names_the_flag_variable_or_file_that_is_wrong(cli):
    wanted = "--port: listen.port: It needs a whole number from 0 to 65535, but got 'x'."
    assert wanted in cli.fails("server --port x")
    wrong = cli.fails("server", TENUTO_LOG_LEVEL="loud")
    assert "TENUTO_LOG_LEVEL: log.level: There is no 'loud'" in wrong
    assert "Cannot read none.yaml" in cli.fails("schema version --config none.yaml")


def test_the_manual_has_each_key_and_no_other():
    page = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
    table = page.partition("## Keys")[2].partition("\n## ")[0]
    cells = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    assert sorted(re.findall(r"`(.*?)`", " ".join(cells))) == sorted(leaves(Config))
