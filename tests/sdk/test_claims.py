import asyncio
import base64
import hashlib
import json
import os
from datetime import timedelta

import pytest

import tenuto
from support import object_stores
from tenuto.sdk import run_cache
from tenuto.sdk.client import make_codec
from tenuto.testing import Blocked, Environment
from tenuto.wire import methods
from tenuto.wire.messages import BlobChunk, BlobName

KEY, NEW_KEY = os.urandom(32), os.urandom(16)


class Shelf(dict):
    def put(self, key, data):
        self.puts = getattr(self, "puts", 0) + 1
        self[key] = data


def codec(env, domain="default", **options):
    return make_codec(tenuto.Payloads(**options), domain, None, env.client.env)


@tenuto.activity
async def reverse(text: str) -> str:
    return text[::-1]


@tenuto.workflow
async def mirror(text: str, local: bool = False) -> str:
    return await reverse.options(local=local)(text)


async def pass_200_megabytes(processes, payloads, *worker):
    await processes.server()
    await processes.worker(*worker)
    text = "a" + "0123456789" * 20_000_000
    async with tenuto.connect(processes.address, payloads=payloads) as client:
        handle = await client.start(mirror, text)
        is_mirrored = await handle.result() == text[::-1]
        assert is_mirrored and len(await handle.history()) < 10_000


WORKER = """
import tenuto
payloads = tenuto.Payloads(store={url!r})

@tenuto.activity
async def reverse(text: str) -> str:
    return text[::-1]

@tenuto.workflow
async def mirror(text: str) -> str:
    return await reverse(text)
"""


async def test_200_megabytes_pass_on_default_settings(processes):
    (processes.folder / "big.py").write_text(WORKER.replace("payloads = ", "# "))
    await pass_200_megabytes(processes, None, "big")


@pytest.mark.clients
@pytest.mark.parametrize("serve", [object_stores.minio, object_stores.azurite])
async def test_200_megabytes_pass_through_an_object_store(processes, monkeypatch, serve):
    with serve(processes.folder) as (url, credentials):
        processes.env |= credentials
        for name, value in credentials.items():
            monkeypatch.setenv(name, value)
        (processes.folder / "big.py").write_text(WORKER.format(url=url))
        await pass_200_megabytes(processes, tenuto.Payloads(store=url), "big")
    assert sum(file.stat().st_size for file in processes.folder.glob("tenuto.db*")) < 5_000_000


@pytest.mark.parametrize(("size", "offloaded"), [(2**21, 0), (2**21 + 1, 2**21 + 1)])
async def test_what_cadence_would_take_stays_plain(tenuto_env, size, offloaded):
    await tenuto_env.client.start(tenuto.Workflow.named("any"), "x" * (size - 2))
    counts = tenuto_env.client.payload_counts
    assert (counts.offloaded, counts.inline) == (offloaded, size - offloaded)


async def test_a_decision_whose_legal_inputs_total_too_much_still_works(tenuto_env):
    @tenuto.workflow
    async def flow() -> int:
        return len(set(await asyncio.gather(*(reverse(c * 1_500_000) for c in "abcdefghijkl"))))

    await tenuto_env.serve(flow, reverse)
    assert await tenuto_env.client.execute(flow) == 12


SECRET = "sesame" * 100


class Vault:
    def __init__(self) -> None:
        self.texts: list[str] = []

    @tenuto.workflow
    async def run(self, text: str, again: bool) -> list[str]:
        if again:
            await tenuto.drain()
            await asyncio.sleep(1)
            await tenuto.continue_as_new(Vault.run, text, False)
        await tenuto.wait_until(lambda: len(self.texts) == 2)
        found = [await mirror(text, local) for local in (False, True)]
        for local in (False, True):
            try:
                await refuse.options(local=local)(text)
            except tenuto.ActivityError as error:
                found += [error.details["text"], error.cause.message]
        return [
            *found,
            *self.texts,
            tenuto.side_effect(lambda: text),
            tenuto.current_run().memo["m"],
        ]

    @tenuto.signal
    def add(self, text: str) -> None:
        self.texts.append(text)

    @tenuto.update
    def put(self, text: str) -> str:
        self.texts.append(text)
        return text

    @tenuto.query
    def peek(self, text: str) -> str:
        return text


@tenuto.activity
async def refuse(text: str) -> None:
    tenuto.current_activity().report(text)
    raise tenuto.Failure("no", {"text": text}) from OSError(text)


@pytest.mark.parametrize("threshold", [0, 2**21])
@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("java_bucket", ["", "b"])
async def test_every_payload_is_encrypted_and_arrives_whole(threshold, compress, java_bucket):
    shelf = Shelf()
    options = {"threshold": threshold, "compress": compress, "java_bucket": java_bucket}
    async with Environment(
        payloads=tenuto.Payloads(store=shelf, keys={"k": KEY}, **options)
    ) as env:
        await env.serve(Vault, mirror, reverse, refuse, cached_runs=threshold)
        flow = Vault.run.options(memo={"m": SECRET}).with_signal(Vault.add, SECRET)
        vault = await env.client.start(flow, SECRET, True)
        assert await vault.query(Vault.peek, SECRET) == SECRET
        assert await vault.update(Vault.put, SECRET) == SECRET
        await vault.signal(Vault.add, SECRET)
        assert await vault.result() == [SECRET[::-1]] * 2 + [SECRET] * 8
        assert (await vault.describe()).memo == {"m": SECRET}
        stored = env._node.engine.store._writer.serialize("main") + b"".join(shelf.values())
    assert b"sesame" not in stored and b"emases" not in stored and bool(shelf) == (not threshold)


async def test_a_replay_stores_nothing_new(local):
    shelf = Shelf()
    async with Environment(
        payloads=tenuto.Payloads(store=shelf, threshold=9, keys={"k": KEY})
    ) as env:
        await env.serve(mirror, reverse, cached_runs=0)
        handle = await env.client.start(mirror, SECRET, local)
        await handle.result()
        puts = shelf.puts
        await tenuto.testing.Replayer([mirror]).check_runs(env.client, "")
    assert shelf.puts == puts == (3 if local else 4)


async def test_keys_rotate_and_a_missing_or_wrong_one_is_named(tenuto_env):
    old = await codec(tenuto_env, keys={"old": KEY}, compress=True).encode(SECRET.encode())
    both = codec(tenuto_env, keys={"new": NEW_KEY, "old": KEY})
    assert await both.decode(old) == SECRET.encode() and len(old) < 100
    assert (await both.encode(b"1")).startswith(b"\x02tenuto/1 aes-gcm new\n")
    with pytest.raises(tenuto.PayloadError, match="needs the key 'old'"):
        await codec(tenuto_env).decode(old)
    with pytest.raises(tenuto.PayloadError, match="altered"):
        await both.decode(old[:-1] + bytes([old[-1] ^ 1]))
    with pytest.raises(tenuto.PayloadError, match="newer Tenuto"):
        await both.decode(b"\x02tenuto/2 blob")


async def test_the_java_samples_format_byte_for_byte(tenuto_env):
    shelf, large = Shelf(), json.dumps("x" * 4095).encode()
    key = f"claimcheck-blobs/{hashlib.sha256(large).hexdigest()}"
    java = codec(tenuto_env, store=shelf, threshold=4096, java_bucket="claimcheck-blobs")
    written = [await java.encode(data) for data in (b"", large[:4096], large)]
    assert written == [b"", b"\x00" + large[:4096], b'\x01{"blobRef":"%s"}' % key.encode()]
    assert shelf == {key: large}
    reader = codec(tenuto_env, store=shelf)
    assert [await reader.decode(data) for data in written] == [b"", large[:4096], large]


@pytest.mark.parametrize("key", ["../{}", "/{}", "tenuto/other/{}", "a/../{}", "a/{}/b"])
async def test_a_reference_cannot_leave_its_store_or_domain(tenuto_env, key):
    shelf = Shelf()
    reference = await codec(tenuto_env, "other", store=shelf, threshold=0).encode(b"1")
    reader, digest = codec(tenuto_env, store=shelf), hashlib.sha256(b"1").hexdigest()
    with pytest.raises(tenuto.BlobError, match=digest):
        await reader.decode(reference)
    with pytest.raises(tenuto.BlobError, match="not a valid reference"):
        await reader.decode(b'\x01{"blobRef":"%s"}' % key.format(digest).encode())


@pytest.mark.parametrize("damage", [dict.clear, lambda s: s.update(dict.fromkeys(s, b'"x"'))])
async def test_a_missing_or_altered_blob_blocks_the_run_until_it_is_back(damage):
    shelf = Shelf()
    async with Environment(payloads=tenuto.Payloads(store=shelf, threshold=20)) as env:
        handle = await env.client.start(mirror, SECRET)
        kept = dict(shelf)
        damage(shelf)
        await env.serve(mirror, reverse)
        with pytest.raises(Blocked, match=next(iter(kept)).rpartition("/")[2]):
            await handle.result()
        shelf.update(kept)
        assert await handle.result() == SECRET[::-1]


async def test_the_servers_blobs_are_checked_and_stay_in_their_domain(world):
    call, digest = world.client.call, hashlib.sha256(b"right").hexdigest()
    await world.server.call(
        "RegisterDomain", name="other", workflow_execution_retention_period={"seconds": 86400}
    )
    name, first = BlobName("default", digest, 5), BlobChunk("default", digest, 0)
    await call(methods.PUT_BLOB, BlobChunk("default", digest, 0, b"wrong"))
    with pytest.raises(tenuto.BadRequest, match=digest):
        await call(methods.SEAL_BLOB, name)
    with pytest.raises(tenuto.NotFound, match=digest):
        await call(methods.GET_BLOB, first)
    assert not await call(methods.RENEW_BLOB, name)
    await call(methods.PUT_BLOB, BlobChunk("default", digest, 0, b"right"))
    await call(methods.SEAL_BLOB, name)
    await call(methods.PUT_BLOB, BlobChunk("default", digest, 0, b"wrong"))
    assert await call(methods.RENEW_BLOB, name) and await call(methods.GET_BLOB, first) == b"right"
    with pytest.raises(tenuto.NotFound):
        await call(methods.GET_BLOB, BlobChunk("other", digest, 0))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"threshold": 2**22}, "threshold"),
        ({"keys": {"k": base64.b64encode(KEY)}}, "32 bytes"),
        ({"keys": {"a b": KEY}}, "letters"),
        ({"java_bucket": "b"}, "needs a store"),
    ],
)
def test_bad_settings_name_their_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        tenuto.Payloads(**options)


class Flaky(Shelf):
    outages = 0

    async def put(self, key, data):
        if self.outages:
            self.outages -= 1
            raise OSError("the store is down")
        self[key] = data

    async def get(self, key):
        return self[key]


def use(world, **options):
    world.client.codec = make_codec(tenuto.Payloads(**options), "default", None, world.server.env)


async def test_finished_work_outlasts_an_outage_of_the_store(world, local):
    runs, store = [], Flaky()

    @tenuto.activity(local=local, retry=tenuto.Retry(attempts=1))
    async def render() -> str:
        runs.append(1)
        store.outages = 8
        return SECRET

    @tenuto.workflow
    async def flow() -> int:
        return len(await render())

    use(world, store=store, threshold=100)
    await world.serve(flow, render)
    assert await world.run(flow) == len(SECRET) and runs == [1]


async def test_a_worker_without_the_key_runs_nothing_and_spends_no_try(world):
    @tenuto.workflow
    async def flow() -> str:
        return await reverse.options(retry=tenuto.Retry(attempts=1))("abc")

    use(world, keys={"k": KEY})
    keyless = tenuto.Client(world.client.channel, "default", world.server.env)
    async with tenuto.Worker(keyless, "default", [flow, reverse]):
        handle = await world.start(flow)
        assert "needs the key 'k'" in (await handle.describe()).blocked
        await world.serve(flow)
        await world.advance(40)
        assert "needs the key 'k'" in (await handle.describe()).activities[0].last_error
    await keyless.leases.close()
    await world.serve(reverse)
    assert await world.finish(handle.result()) == "cba"


async def test_an_interceptor_may_start_twice(world):
    async def twice(step, proceed):
        if step.kind == "start":
            step.headers["h"] = b"x" * 2**22
            with pytest.raises(tenuto.BadRequest):
                await proceed()
            step.headers["h"] = b""
        return await proceed()

    use(world, keys={"k": KEY})
    world.client.interceptors = (twice,)
    await world.serve(mirror, reverse)
    assert await world.run(mirror, "abc") == "cba"


async def test_waiting_runs_with_large_payloads_are_evicted(tenuto_env, monkeypatch):
    @tenuto.workflow
    async def hoard(text: str) -> None:
        await asyncio.sleep(9)

    monkeypatch.setattr(run_cache, "_BYTES", 7_000_000)
    async with tenuto.Worker(tenuto_env.client, "default", [hoard]) as worker:
        for _ in range(5):
            await tenuto_env.client.start(hoard, "x" * 3_000_000)
        await tenuto_env.advance(timedelta(0))
        assert len(worker._decider._cache.runs) == 2
