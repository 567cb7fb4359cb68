import gzip
import json

import numpy as np
import onnxruntime as ort
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ortstress.checks.trace_files import check_trace
from ortstress.profiling import trace as reader
from ortstress.profiling.trace import read_trace
from ortstress.profiling.windows import MERGED_MARK
from ortstress.scenario.builtin import build_model


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path_factory.mktemp("trace") / "t")
    session = ort.InferenceSession(build_model("mlp").SerializeToString(), options)
    for _ in range(10):
        session.run(None, {"x": np.ones((1, 16), np.float32)})
    with open(session.end_profiling(), "rb") as file:
        return file.read()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("variants") / "trace.json"
    return lambda content: (path.write_bytes(content), read_trace(path))[1]


def problems(trace):
    return [symptom.key for symptom in check_trace(trace)]


def spans(*rows):
    return json.dumps(
        [{"cat": "Node", "name": "n", "tid": tid, "ts": ts, "dur": dur} for tid, ts, dur in rows]
    ).encode()


FORMS = {
    "gzipped": gzip.compress,
    "pretty": lambda data: json.dumps(json.loads(data), indent=2).encode(),
    "one line": lambda data: json.dumps(json.loads(data)).encode(),
    "wrapped": lambda data: b'{"traceEvents": ' + data + b"}",
    "crlf and bom": lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
    "utf-16": lambda data: data.decode().encode("utf-16"),
    "as written": bytes,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("chunk_bytes", [1500, 1 << 20])
def test_every_form_reads_alike(real, read, form, chunk_bytes, monkeypatch):
    expected = read(real)
    monkeypatch.setattr(reader, "_CHUNK_BYTES", chunk_bytes)
    assert read(FORMS[form](real)) == expected
    assert len(expected.starts) == len(json.loads(real)) and not problems(expected)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: gzip.compress(data)[:200], "cut short"),
        (lambda data: data.replace(b"tanh_b", b'a"b'), "not valid JSON at line 5"),
        (lambda data: data.rstrip(b"]\n") + b",\n]", "not valid JSON"),
        (lambda data: b'{"a": 1}', "not an ORT profile"),
    ],
)
def test_damage_is_named(real, read, damage, words):
    assert words in read(damage(real)).problem


@given(data=st.data())
def test_the_reader_rejects_whatever_the_standard_library_rejects(real, read, data):
    place = data.draw(st.integers(0, len(real) - 1))
    damaged = (
        real[:place]
        + data.draw(st.text('",{}[]:\\\n x1', max_size=2)).encode()
        + real[place + data.draw(st.sampled_from([0, 1, 9999])) :]
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "_CHUNK_BYTES", 2000)
        problem = read(damaged).problem
    try:
        json.loads(damaged)
    except ValueError:
        assert problem
    else:
        assert not problem or "not an ORT profile" in problem


@pytest.mark.parametrize(
    ("rows", "crosses"),
    [
        ([(1, 0, 10), (1, 5, 10)], True),
        ([(1, 5, 10), (1, 0, 10)], True),
        ([(1, 0, 10), (1, 12, 1), (1, 5, 10)], True),
        ([(1, 0, 10), (2, 5, 10)], False),
        ([(1, 5, 6), (1, 0, 10)], False),  # a microsecond of rounding
        ([(1, 0, 0), (1, 0, 0), (1, 0, 5), (1, 5, 5)], False),
        ([(1, 0, 100), (1, 5, 10)], False),
    ],
)
def test_spans_nest_on_each_thread(read, rows, crosses):
    assert problems(read(spans(*rows))) == [("trace_invalid", "nesting")] * crosses


@pytest.mark.parametrize(("between", "crosses"), [("model_run", False), ("n", True)])
def test_a_merged_trace_must_nest_within_each_run_only(read, between, crosses):
    rows = [(MERGED_MARK, 0, 0, 0), ("n", 2, 0, 10), (between, 1, 0, 12), ("n", 2, 5, 10)]
    events = [{"cat": "Session", "name": name, "tid": tid, "ts": ts, "dur": dur} for name, tid, ts, dur in rows]
    assert problems(read(json.dumps(events).encode())) == [("trace_invalid", "nesting")] * crosses
    assert problems(read(json.dumps(events[1:]).encode())) == [("trace_invalid", "nesting")]


def test_the_cap_is_seen_with_or_without_orts_marker(real, read, monkeypatch):
    capped = [("trace_incomplete", "cap")]
    assert problems(read(real.replace(b"session_initialization", b"profile_truncated"))) == capped
    monkeypatch.setattr(reader, "EVENT_CAP", len(json.loads(real)))
    assert problems(read(real)) == capped
    monkeypatch.setattr(reader, "EVENT_CAP", len(json.loads(real)) + 1)
    assert problems(read(real)) == []


def test_the_command_summarises_and_compares(real, cli):
    (cli.folder / "a.json").write_bytes(real)
    (cli.folder / "b.json.gz").write_bytes(gzip.compress(real))
    result = cli("trace", "a.json", "b.json.gz", "--json")
    summary = json.loads(result.text)
    durations = [event["dur"] for event in json.loads(real) if event["name"] == "tanh_y_kernel_time"]
    row = next(row for row in summary["operations"] if row["name"] == "tanh_y")
    assert (result.status, summary["runs"], row["count"]) == (0, 20, 20)
    assert (row["mean_us"], row["p50_us"]) == pytest.approx((np.mean(durations), np.median(durations)))
    assert {row["ratio"] for row in summary["comparison"]} == {1.0}
    assert "tanh_y" in cli("trace", "a.json", "b.json.gz").text


@pytest.mark.parametrize(("content", "status"), [(b"[{", 1), (b"[]", 3), (b"[1]", 2), (None, 2)])
def test_the_commands_exit_status(cli, content, status):
    if content:
        (cli.folder / "t.json").write_bytes(content)
    assert cli("trace", "t.json").status == status
