"""The file that names the clusters of a group."""

import pytest

from tenuto.configuring import BadSetting
from tenuto.node import clusters

FILE = """\
persistence: {numHistoryShards: 4}
clusterGroupMetadata:
  failoverVersionIncrement: 100
  primaryClusterName: east
  currentClusterName: "007"
  clusterRedirectionPolicy: {policy: noop}
  clusterGroup:
    east: {initialFailoverVersion: 0, rpcAddress: "east:7833", rpcName: cadence-frontend}
    007: {initialFailoverVersion: 1, rpcAddress: "west:7833"}
    gone: {initialFailoverVersion: 2, enabled: false}
"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    def read(text):
        (tmp_path / "c.yaml").write_text(text)
        return clusters.read("c.yaml", "", "s" * 16)

    monkeypatch.chdir(tmp_path)
    return read


def test_a_configuration_of_cadences_will_do(read):
    group = read(FILE)
    assert (group.here, list(group.members), group.increment) == ("007", ["east", "007"], 100)


@pytest.mark.parametrize(
    ("right", "wrong", "why"),
    [
        ("Increment", "Incremnt", "line 3: .* Did you mean failoverVersionIncrement"),
        ("Name: east", "Name: north", "line 4: .* no cluster 'north'"),
        ("noop", "nop", "line 6: .* Did you mean noop"),
        ("Version: 1", "Version: one", r"line 9: .*\.007\.initialFailoverVersion: .* got 'one'"),
        ("Version: 1", "Version: 100", "line 9: .* below 100"),
        ("Version: 2", "Version: 0", "line 10: .* that of east"),
        ("west:7833", "west:port", "line 9: .*west:port"),
        (", enabled: false", "", "line 10: .* needs an rpcAddress"),
        ("gone:", "east:", "line 10: .* given twice"),
    ],
)
def test_a_fault_is_named_with_its_line(read, right, wrong, why):
    with pytest.raises(BadSetting, match=rf"^c\.yaml, {why}"):
        read(FILE.replace(right, wrong))
