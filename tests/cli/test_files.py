"""Files and values as people save and type them."""

import time

import click
import pytest

from tenuto.cli import id_files, inputs, values

RUN = "01b9755e-1a00-7c1e-9f3b-5d0c2a6e8b41"
CLEAN = f"order-é\t{RUN}\norder 2\n"


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "file").write_bytes(text.encode(encoding))
        return str(tmp_path / "file")

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(saved, encoding, end):
    ids = saved(CLEAN.replace("\n", end), encoding)
    assert id_files.read(ids, None) == [("order-é", RUN), ("order 2", "")]
    arguments = saved(f'{end}{{"a":{end} "é"}}{end}{end}1.50{end}', encoding)
    assert inputs.payload(None, arguments) == {"data": '{"a":\n "é"} 1.50'.encode()}


@pytest.mark.parametrize(
    "text",
    [
        f"\n  order-é \t {RUN.upper()} \n\t\n\norder 2\t",
        f"order-é,{RUN}\norder 2,\n,\n",
        f'"order-é";"{RUN}";"a note, with a comma"\n"order 2";"";""\n',
        f"order-é | {RUN}\norder 2\n",
        f'order-é {RUN}\n"order 2"\n',
        f"workflow_id,run_id\norder-é,{RUN}\norder 2,\n",
        f"sep=;\nStuck orders;;\n\nRun ID;Note;WORKFLOW ID\n{RUN};late;order-é\n;;order 2\n",
        f'wid,rid,note\norder-é,{RUN},"two\nlines"\norder 2\n',
        f'#TYPE Row\n"WorkflowID","RunID"\n"order-é","{RUN}"\n"order 2",\n',
    ],
)
def test_layouts_of_an_id_file(saved, text):
    assert id_files.read(saved(text), None) == [("order-é", RUN), ("order 2", "")]


def test_an_id_may_look_like_a_heading_or_hold_a_separator(saved):
    assert id_files.read(saved("a\nworkflow\nb\n"), None) == [
        ("a", ""),
        ("workflow", ""),
        ("b", ""),
    ]
    assert (
        id_files.read(saved("a,b\n"), "tab") == id_files.read(saved('"a,b"'), None) == [("a,b", "")]
    )
    assert id_files.read(saved(f"a,b::{RUN}"), "::") == [("a,b", RUN)]
    assert id_files.read(saved("a,keep it\n"), ",", run_ids=False) == [("a", "")]


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        ("a\nb,late\n", "utf-8", "Line 2 of .* has ',' in 'b,late'.* --input_separator ','"),
        ("a\tlate\n", "utf-8", "Line 1 of .* has 'late' where a run id belongs"),
        (f"a\n\t{RUN}\n", "utf-8", "Line 2 of .* has no workflow id"),
        ('"a\nb\n', "utf-8", "as a list of ids: unexpected end"),
        (CLEAN, "cp1252", "Save it as UTF-8"),
    ],
)
def test_a_doubtful_id_file_is_refused(saved, text, encoding, cause):
    with pytest.raises(click.ClickException, match=cause):
        id_files.read(saved(text, encoding), None)


@pytest.mark.parametrize(
    "text",
    [
        "2030-01-31T00:00:00Z",
        "2030-01-31t00:00:00.000000000z",
        "2030-01-31 01:00 +01:00",
        "2030-01-31 01:00:00 +0100",
        " 2030/01/31 00:00:00 UTC ",
        "2030-01-31",
        "1896048000000000000",
    ],
)
def test_spellings_of_a_time(text):
    assert values.time(text) == 1_896_048_000_000_000


@pytest.mark.parametrize(
    ("text", "seconds"), [("15m", 900), ("15 Minutes", 900), ("2H", 7200), ("1M", 30 * 86_400)]
)
def test_an_age(text, seconds):
    assert time.time() - values.time(text) / 1e6 == pytest.approx(seconds, abs=30)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("01/02/2030", "year first"),
        ("2030-01-31 12:00", "no time zone"),
        ("1896048000", "nanoseconds"),
        ("9999-01-01", "between the years"),
    ],
)
def test_a_doubtful_time_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        values.time(text)
