"""Our parsers, on valid input, on damaged input and on noise. FUZZ_EXAMPLES raises the count."""

import asyncio
import contextlib
import gzip
import itertools
import json
import os
import random
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import msgspec
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from support import decisions as d
from support import tchannel
from support.samples import full
from support.server import Server
from tenuto.blobs import BlobError
from tenuto.core import cron, tokens
from tenuto.env import DAY, MINUTE, SECOND, Env
from tenuto.node.node import Listen, TChannel, run_node
from tenuto.sdk.claims import Claims, ServerBlobs, envelope
from tenuto.sdk.codec import Codec, Payloads
from tenuto.sdk.payloads import PayloadError
from tenuto.search.attributes import DEFAULTS, SYSTEM, TIMES, Kind
from tenuto.wire import grpc, lanes, limits, link, methods
from tenuto.wire.errors import BadRequest, NotFound, TooLarge, Unimplemented
from tenuto.wire.messages import Checkpoint, Tokens
from tenuto.wire.references import MARK
from tenuto.wire.service import Caller
from tenuto.wire.tchannel import frames
from tenuto.wire.thrift import calls
from tenuto.wire.values import from_datetime, to_datetime

fuzz = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 150)), suppress_health_check=list(HealthCheck)
)
one_of = st.sampled_from

EDGES = [0, 1, -1, 2**31, 2**62, 2**63 - 1, 2**63, -(2**63), 2**64 - 1]
INTEGERS = one_of(EDGES) | st.integers(-2, 12)
SCALARS = st.none() | st.booleans() | INTEGERS | st.floats() | st.text(max_size=5) | st.binary()
VALUES = SCALARS | st.lists(SCALARS, max_size=3)


@st.composite
def damaged(draw, valid):
    """Bytes or text, with a few stretches dropped, replaced or repeated."""
    value = draw(valid)
    noise = st.binary(max_size=3) if isinstance(value, bytes) else st.text(max_size=2)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(value)))
        end = start + draw(st.integers(0, 3))
        value = value[:start] + draw(noise | st.just(value[start:end] * 2)) + value[end:]
    return value


def near(valid):
    return damaged(valid) | valid | st.binary()


@st.composite
def forged(draw, token):
    """A well-formed token with another value in a field, or a damaged one."""
    fields = msgspec.msgpack.decode(token)
    index = draw(st.integers(0, len(fields) - 1))
    alike = {int: INTEGERS, str: st.text(max_size=5), bytes: st.binary()}
    fields[index] = draw(alike.get(type(fields[index]), VALUES) | VALUES)
    return draw(st.just(msgspec.msgpack.encode(fields)) | damaged(st.just(token)))


def deframe(stream, cuts=(), encoding=b"gzip"):
    """The messages, and how the stream ended."""
    deframer, messages = grpc.Deframer(encoding), []
    try:
        for start, end in itertools.pairwise([0, *sorted(cuts), None]):
            for message in deframer.feed(stream[start:end]):
                messages.append(message)
    except (BadRequest, TooLarge, Unimplemented) as error:
        return messages, str(error)
    return messages, "partial" if deframer.partial else "whole"


def framed(messages):
    return b"".join(
        b"\1" + grpc.frame(gzip.compress(message, mtime=0))[1:] if zipped else grpc.frame(message)
        for message, zipped in messages
    )


MESSAGES = st.lists(st.tuples(st.binary(), st.booleans()), max_size=4)
CUTS = st.lists(st.integers(0, 100))


@fuzz
@given(MESSAGES, CUTS)
def test_frames_come_back_however_they_are_cut(messages, cuts):
    assert deframe(framed(messages), cuts) == ([message for message, _ in messages], "whole")


@fuzz
@given(near(MESSAGES.map(framed)), CUTS, one_of([None, b"identity", b"gzip", b"snappy"]))
def test_a_bad_stream_ends_the_same_however_it_is_cut(stream, cuts, encoding):
    assert deframe(stream, cuts, encoding) == deframe(stream, (), encoding)


@fuzz
@given(st.binary(), near(st.binary().map(lambda more: gzip.compress(more, mtime=0))))
@example(b"first", gzip.compress(b"second", mtime=0))
def test_nothing_after_a_compressed_message_is_dropped_in_silence(first, rest):
    body = gzip.compress(first, mtime=0) + rest
    messages, end = deframe(b"\1" + grpc.frame(body)[1:])
    assert messages == ([gzip.decompress(body)] if end == "whole" else [])


NANOS = {"H": 3600 * 10**9, "M": 60 * 10**9, "S": 10**9, "m": 10**6, "u": 1000, "n": 1}


@fuzz
@given(near(st.builds("{}{}".format, st.integers(0, 10**9), one_of(list(NANOS))).map(str.encode)))
def test_a_timeout_is_up_to_eight_digits_and_a_unit(header):
    digits, unit = header[:-1], header[-1:].decode("latin-1")
    if digits.isdigit() and len(digits) <= 8 and unit in NANOS:
        assert grpc.parse_timeout(header) == int(digits) * NANOS[unit] // 1000
    else:
        with pytest.raises(BadRequest):
            grpc.parse_timeout(header)


def gather(stream, cuts=()):
    """The arguments of each TChannel call, and how the stream ended."""
    deframer, found, begun = frames.Deframer(), [], {}
    try:
        for start, end in itertools.pairwise([0, *sorted(cuts), None]):
            for kind, id, body in deframer.feed(stream[start:end]):
                if kind == frames.Type.CALL:
                    begun[id] = frames.Request(body)
                elif id in begun:
                    begun[id].add(body)
                if id in begun and begun[id].is_whole:
                    found.append(begun.pop(id).arguments())
    except frames.Malformed as error:
        return found, str(error)
    return found, "partial" if begun else "whole"


def fragmented(arguments, checksum):
    return b"".join(frames.fragments(frames.Type.CALL, 7, tchannel.head(), checksum, arguments))


CHECKSUMS = one_of(frames.Checksum)
SIZES = st.integers(0, 4) | st.integers(65_430, 65_460) | st.integers(65_500, 65_520)
SMALL_CALLS = st.builds(fragmented, st.tuples(*[st.binary(max_size=8)] * 3), CHECKSUMS)


@fuzz
@given(st.tuples(SIZES, SIZES, SIZES), CHECKSUMS, st.lists(st.integers(0, 200_000)))
def test_arguments_come_back_wherever_their_frames_end(sizes, checksum, cuts):
    arguments = [random.Random(size).randbytes(size) for size in sizes]
    assert gather(fragmented(arguments, checksum), cuts) == ([arguments], "whole")


@fuzz
@given(near(st.lists(SMALL_CALLS, max_size=3).map(b"".join)), CUTS)
def test_bad_tchannel_frames_end_the_same_however_they_are_cut(stream, cuts):
    assert gather(stream, cuts) == gather(stream)


def thrift_request(name, turn):
    descriptor = calls.named(name).request_type.DESCRIPTOR
    fields = full(descriptor, itertools.count(1), turn)
    return tchannel.arguments(
        name, **fields | {"domain": "default"} if "domain" in fields else fields
    )


@st.composite
def thrift_requests(draw):
    name = draw(one_of(calls.names()))
    data = bytearray(draw(near(st.just(thrift_request(name, draw(st.integers(0, 12)))))))
    for _ in range(draw(st.integers(0, 3)) if data else 0):  # Types, lengths and signs.
        data[draw(st.integers(0, len(data) - 1))] = draw(st.integers(0, 16) | one_of([127, 255]))
    return name, bytes(data)


@fuzz
@given(thrift_requests())
def test_any_thrift_is_a_request_or_is_refused(given):
    call = calls.named(given[0])
    with contextlib.suppress(BadRequest):
        request = call.request(given[1])
        assert call.request_type.FromString(request.SerializeToString()).IsInitialized()


@pytest.fixture(scope="module")
def listening():
    with asyncio.Runner() as runner:
        node = run_node("sqlite:///:memory:", Env(), Listen("127.0.0.1", 0), tchannel=TChannel())
        yield runner.run, runner.run(node.__aenter__()).tchannel_address
        runner.run(node.__aexit__(None, None, None))


@st.composite
def tchannel_streams(draw):
    ids = st.integers(2, 4)
    call = st.builds(
        lambda id, request: b"".join(tchannel.call_frames(id, *request, checksum=0, ttl=1)),
        ids,
        thrift_requests(),
    )
    other = st.builds(frames.frame, one_of(frames.Type), ids, st.binary(max_size=40))
    return draw(near(st.lists(call | other, max_size=4).map(b"".join)))


@fuzz
@given(tchannel_streams())
def test_whatever_one_connection_sends_the_server_goes_on(listening, caplog, stream):
    async def send():
        async with tchannel.dial(address) as good, tchannel.dial(address) as bad:
            bad.writer.write(stream)
            await good.ping()
            bad.writer.write_eof()
            with contextlib.suppress(ConnectionError):
                await bad.reader.read()
            assert (await good.call("Meta::health")).ok

    run, address = listening
    run(send())
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []


NAMES, EVENT_IDS = st.text(min_size=1, max_size=20), st.integers(1, 2**62)
RECORDS = {
    "calls": (link.CALLS, st.lists(st.tuples(INTEGERS, NAMES, INTEGERS, st.binary()), max_size=3)),
    "replies": (link.REPLIES, st.lists(st.tuples(INTEGERS, st.booleans(), st.binary()))),
    "task": (tokens.TASK, st.builds(tokens.TaskToken, NAMES, NAMES, NAMES, EVENT_IDS, EVENT_IDS)),
    "page": (tokens.PAGE, st.builds(tokens.PageToken, NAMES, EVENT_IDS, EVENT_IDS, st.binary())),
}


@pytest.mark.parametrize("name", RECORDS)
@fuzz
@given(st.data())
def test_link_frames_and_tokens_round_trip_or_are_refused(name, data):
    codec, records = RECORDS[name]
    record = data.draw(records)
    encoded = codec.encode(record)
    assert codec.decode(encoded, name) == record
    with pytest.raises(BadRequest):
        codec.decode(encoded[: data.draw(st.integers(0, len(encoded) - 1))], name)
    with contextlib.suppress(BadRequest):
        other = codec.decode(data.draw(near(st.just(encoded))), name)
        assert codec.decode(codec.encode(other), name) == other


@contextlib.contextmanager
def serving():
    """Hypothesis calls plain functions, so the server gets an event loop that they can drive."""
    with asyncio.Runner() as runner:
        server = runner.run(Server().__aenter__())
        server.run = runner.run
        try:
            yield server
        finally:
            runner.run(server.__aexit__(None))


@pytest.fixture(scope="module")
def stocked():
    async def stock():
        for number in range(5):
            values = {"Int": number, "Keyword": ["a", "b%"][number % 2 :], "String": "a b"}
            values |= {"Double": number / 2, "Bool": number < 2, "Datetime": "2030-01-01T00:00:00Z"}
            fields = {f"Custom{k}Field": d.data(json.dumps(v).encode()) for k, v in values.items()}
            await server.start("abcde"[number], search_attributes={"indexed_fields": fields})
            await server.decide(*[d.complete()] * (number % 2))
            await server.clock.jump(number % 2)
        await server.start("bare")

    with serving() as server:
        server.run(stock())
        yield server


TOKEN_CALLS = [
    *(f"RespondActivityTask{how}" for how in ("Completed", "Failed", "Canceled")),
    "RecordActivityTaskHeartbeat",
    "RespondDecisionTaskCompleted",
    "RespondDecisionTaskFailed",
    "RespondQueryTaskCompleted",
    methods.RENEW,
    methods.HAND_BACK,
    methods.DETACH,
    methods.HOLD_DECISION,
    methods.CHECKPOINT,
]


@fuzz
@given(st.data())
def test_a_forged_task_token_is_refused_and_changes_nothing(data):
    async def tasks():
        await server.start()
        await server.decide(d.activity())
        await server.signal()
        return [await server.activity(), await server.decision()]

    async def send(call, token):
        if isinstance(call, str):
            fields = {"failure": {"reason": "r"}} if call == "RespondActivityTaskFailed" else {}
            return await server.call(call, task_token=token, **fields)
        special = {methods.HOLD_DECISION: token, methods.CHECKPOINT: Checkpoint(token, 0, [])}
        request = special.get(call, Tokens([token]))
        return await server.api.serve(call.path, request, Caller("link"), MINUTE)

    with serving() as server:
        real = [task.task_token for task in server.run(tasks())]
        before = server.run(server.describe())
        token = data.draw(forged(real[data.draw(st.integers(0, 1))]))
        with contextlib.suppress(BadRequest):
            if tokens.TASK.decode(token, "token") in map(tokens.TASK.parse, real):
                return
        for call in TOKEN_CALLS:
            with contextlib.suppress(BadRequest, NotFound):
                server.run(send(call, token))
                assert not isinstance(call, str), f"{call} took the token."
        assert server.run(server.describe()) == before


def test_a_task_token_without_a_run_id_does_not_mean_the_current_run():
    with pytest.raises(BadRequest):
        tokens.TASK.decode(tokens.TASK.encode(tokens.TaskToken("d", "w", "", 5, 0)), "token")


@fuzz
@given(st.data())
def test_a_forged_history_token_gives_true_events_or_a_refusal(stocked, data):
    def page(token=b""):
        call = stocked.on("GetWorkflowExecutionHistory", "b", page_size=2, next_page_token=token)
        return stocked.run(call)

    whole, token = stocked.run(stocked.history("b")), data.draw(forged(page().next_page_token))
    with contextlib.suppress(BadRequest, NotFound):
        events = list(page(token).history.events)
        asked = tokens.PAGE.parse(token) if token else tokens.PageToken("", 1, 3)
        true = whole[asked.next_id - 1 : asked.end_id - 1][:2]
        assert events[: len(true)] == true and (asked.transient or events == true)


@fuzz
@given(st.data(), one_of(["", "ORDER BY CustomIntField", "ORDER BY WorkflowID DESC"]))
def test_a_forged_search_token_gives_the_end_of_the_list_or_a_refusal(stocked, data, query):
    def page(**fields):
        return stocked.run(stocked.call("ListWorkflowExecutions", query=query, **fields))

    whole, token = list(page().executions), data.draw(forged(page(page_size=2).next_page_token))
    with contextlib.suppress(BadRequest):
        rest = list(page(next_page_token=token).executions)
        assert rest == whole[len(whole) - len(rest) :]


KINDS = {**SYSTEM, **{name: kind for name, kind in DEFAULTS.items() if name.endswith("Field")}}
NUMBERS = INTEGERS.map(str) | st.floats(-1e30, 1e30).map(repr) | one_of(["1e999", "9" * 5000])
STRINGS = (one_of(["a", "b%", "Flow", "%", "\\", "\0"]) | st.text(max_size=4)).map(
    lambda text: "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"
)
INSTANTS = st.datetimes().map(lambda at: f"'{at.isoformat()}+14:00'") | NUMBERS
LITERALS = {
    Kind.STRING: STRINGS,
    Kind.KEYWORD: STRINGS,
    Kind.INT: NUMBERS,
    Kind.DOUBLE: NUMBERS,
    Kind.BOOL: one_of(["true", "'FALSE'"]),
    Kind.DATETIME: INSTANTS,
}


@st.composite
def terms(draw):
    name = draw(one_of(list(KINDS)))
    literals = INSTANTS if name in TIMES else LITERALS[KINDS[name]]
    forms = ["= {}", "!= {}", "IN ({}, {})", "NOT IN ({})", "= missing", "!= missing"]
    if KINDS[name] != Kind.STRING:
        forms += ["< {}", ">= {}", "BETWEEN {} AND {}", "NOT BETWEEN {} AND {}"]
    if literals is STRINGS:
        forms += ["LIKE {}", "NOT LIKE {}"]
    return f"{name} {draw(one_of(forms)).format(draw(literals), draw(literals))}"


FILTERS = st.recursive(
    terms(),
    lambda inner: st.builds("({} {} {})".format, inner, one_of(["AND", "or"]), inner),
    max_leaves=3,
)
ORDERS = st.just("") | st.builds(
    " ORDER BY {} {}".format,
    one_of([name for name, kind in KINDS.items() if kind != Kind.STRING]),
    one_of(["ASC", "DESC"]),
)


async def search(server, query):
    """The ids that a query finds, which its pages and its count must agree on."""
    found, token = [], b""
    while len(found) < 10:
        page = await server.call(
            "ListWorkflowExecutions", query=query, page_size=2, next_page_token=token
        )
        found += [info.workflow_execution.workflow_id for info in page.executions]
        if not (token := page.next_page_token):
            break
    count = (await server.call("CountWorkflowExecutions", query=query)).count
    assert len(found) == len(set(found)) == count
    return set(found)


@fuzz
@given(FILTERS, FILTERS, ORDERS)
def test_and_and_or_find_the_intersection_and_the_union(stocked, left, right, order):
    try:
        one, other = (stocked.run(search(stocked, query)) for query in (left, right))
    except BadRequest as error:
        assert " takes " in str(error)  # A number that is out of range.
        return
    assert stocked.run(search(stocked, f"{left} AND {right}{order}")) == one & other
    assert stocked.run(search(stocked, f"{left} OR {right}{order}")) == one | other


@fuzz
@given(damaged(st.builds(str.__add__, FILTERS, ORDERS)) | st.text())
@example("(" * 20_000 + "RunID = 'a'" + ")" * 20_000)
@example("(RunID = 'a' OR " * 2000 + "RunID = 'a'" + ")" * 2000)
def test_any_query_is_answered_or_refused_at_a_place(stocked, query):
    try:
        assert stocked.run(search(stocked, query)) <= {*"abcde", "bare"}
    except BadRequest as error:
        assert " at character " in str(error)


def cron_field(low, high, *words):
    number = st.integers(low, high)
    term = st.one_of(
        number.map(str),
        st.tuples(number, number).map(lambda ends: f"{min(ends)}-{max(ends)}"),
        st.builds("{}/{}".format, st.just("*") | number, st.integers(1, high)),
        one_of(["*", *words]),
    )
    return st.just("*") | st.lists(term, min_size=1, max_size=2).map(",".join)


# Clocks that change by an hour, by half of one, around midnight, by two hours, and by a whole day.
CHANGES = {
    "UTC": "2032-02-29T00:00",
    "Europe/Berlin": "2030-10-27T01:00",
    "America/New_York": "2030-03-10T07:00",
    "Australia/Lord_Howe": "2030-04-06T15:00",
    "America/Havana": "2030-11-03T05:00",
    "America/Santiago": "2030-09-08T04:00",
    "Antarctica/Troll": "2030-10-27T01:00",
    "America/Nuuk": "2030-03-31T01:00",
    "America/St_Johns": "2010-11-07T02:31",
    "Pacific/Apia": "2011-12-30T10:00",
}
SCHEDULES = st.one_of(
    st.tuples(cron_field(0, 59), cron_field(0, 23), st.just("* * *")).map(" ".join),
    st.tuples(
        cron_field(0, 59),
        cron_field(0, 23),
        cron_field(1, 31, "?", "L", "LW"),
        cron_field(1, 12, "feb", "JAN-mar"),
        cron_field(0, 6, "?", "sun", "5L", "1#5"),
    ).map(" ".join),
    st.builds("@every {}{}".format, st.integers(0, 10**12), one_of(["ns", "s", "m", ".5h"])),
    one_of(["@hourly", "@daily", "@weekly", "@monthly", "@yearly"]),
)


def change_in(zone):
    return from_datetime(datetime.fromisoformat(f"{CHANGES[zone]}Z"))


def check_order(schedule, start, gap):
    began, first = time.process_time(), schedule.after(start)
    if first is None:
        return
    assert first > start and schedule.first_from(first) >= first
    now = first + gap
    last = schedule.last_before(first, now)
    following = schedule.after(last)
    assert first <= last < now and (following is None or following >= now)
    if not schedule.every:
        assert schedule.after(last - 1) == last
        assert schedule.after((start + first) // 2) == first
    wait = None if following is None else following - now
    assert schedule.wait(start, now, catch_up=False) == wait
    assert schedule.wait(start, now, catch_up=True) == 0
    assert time.process_time() - began < 1


@fuzz
@given(
    one_of(list(CHANGES)),
    SCHEDULES,
    st.integers(-180, 180).map(lambda minutes: minutes * MINUTE) | st.integers(-DAY, DAY),
    st.integers(1, 180).map(lambda minutes: minutes * MINUTE) | st.integers(1, 4000 * DAY),
)
@example("Australia/Lord_Howe", "* 0 * * *", 0, MINUTE)
@example("Pacific/Apia", "* * LW 12 *", -SECOND, SECOND)
@example("America/Nuuk", "0 * * * 6", -DAY, DAY)
@example("America/St_Johns", "5 * * * 0", -DAY, DAY)
def test_firings_stay_in_order_when_clocks_change(zone, spec, offset, gap):
    with contextlib.suppress(BadRequest):  # Such as the 30th of February.
        check_order(cron.parse(f"TZ={zone} {spec}"), change_in(zone) + offset, gap)


@fuzz
@given(one_of(list(CHANGES)), st.integers(1, 59), st.integers(0, 23), st.integers(-300, 300))
def test_a_wildcard_fires_when_the_clock_first_shows_a_match(zone, step, hour, offset):
    start = change_in(zone) + offset * MINUTE
    for firing in itertools.count(start + MINUTE, MINUTE):
        shown = to_datetime(firing).astimezone(ZoneInfo(zone))
        if shown.hour == hour and shown.minute % step == 0:
            break
    assert cron.parse(f"TZ={zone} */{step} {hour} * * *").after(start) == firing


@fuzz
@given(damaged(st.builds(str.__add__, one_of(["", "CRON_TZ=Asia/Tokyo "]), SCHEDULES)) | st.text())
def test_any_cron_text_is_a_schedule_or_is_refused(spec):
    with contextlib.suppress(BadRequest):
        check_order(cron.parse(spec), 1_900_000_000 * SECOND, DAY)


LANE_FIELDS = {
    name: INTEGERS | st.floats(0, 1e10) | one_of([5e-324, None, "1"])
    for name in lanes.Policy.__struct_fields__
} | {"key": st.text(), "policy": one_of(lanes.Kind.__args__)}
LANES = st.lists(
    st.one_of([st.tuples(st.just(name), values) for name, values in LANE_FIELDS.items()]),
    max_size=3,
).map(lambda fields: json.dumps({"key": "k"} | dict(fields)).encode())


@fuzz
@given(LANES | near(LANES))
@example(b'{"key":' + b"[" * 100_000)
def test_a_lane_header_round_trips_and_starts_runs_or_is_refused(header):
    try:
        policy = lanes.parse(header, is_keyed=True)
    except BadRequest:
        return
    assert lanes.parse(msgspec.json.encode(policy), is_keyed=True) == policy
    assert 0 < len(policy.key.encode()) <= limits.NAME_BYTES
    with serving() as server:
        for id in "ab":
            server.run(server.start(id, header={"fields": {lanes.HEADER: d.data(header)}}))
        server.run(server.clock.advance(2))
        assert server.run(search(server, "")) == {"a", "b"}


PLAIN = st.builds(lambda text, n: json.dumps(text * n).encode(), NAMES, one_of([1, 100]))
SEALINGS = st.builds(
    Payloads,
    compress=st.booleans(),
    keys=one_of([{}, {"k": bytes(16)}]),
    threshold=one_of([limits.PAYLOAD_BYTES, 0]),
)
WORDS = one_of(["zlib", "aes-gcm", "blob", "k", "0" * 64, "server", "store", ""]) | INTEGERS
ENVELOPES = st.builds(
    lambda words, body: envelope(*words) + body, st.lists(WORDS, max_size=4), st.binary()
)


@fuzz
@given(SEALINGS, PLAIN, st.data())
def test_an_envelope_gives_its_payload_or_an_error(stocked, sealing, plain, data):
    blobs = ServerBlobs(stocked.node.channel.call, "default")
    codec = Codec(sealing, Claims("default", blobs, None, "", Env()), Env())
    sealed = stocked.run(codec.encode(plain))
    assert stocked.run(codec.decode(sealed)) == plain
    other = data.draw(damaged(st.just(sealed)) | ENVELOPES)
    with contextlib.suppress(BlobError, PayloadError):
        opened = stocked.run(codec.decode(other))
        assert opened == plain or not other.startswith(MARK)
