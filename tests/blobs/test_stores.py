"""One suite that every blob store passes, then what is particular to each."""

import asyncio
import base64
import errno
import hashlib
import os
import random
import socket
import stat
import subprocess
import sys
import threading
import traceback
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest
from obstore.store import from_url

from support import object_stores
from tenuto.blobs import BlobError, open_blobs
from tenuto.blobs.cloud import PART_BYTES
from tenuto.env import Env

ENV = Env()
KEY = f"tenuto/default/{'0' * 64}"
SECRET = base64.b64encode(b"not the right secret").decode()
SERVERS = [pytest.param(name, marks=pytest.mark.clients) for name in ("minio", "azurite")]


class Plain:
    def __init__(self):
        self.held = {}

    def put(self, key, data):
        self.held[key] = data

    def get(self, key):
        return self.held.get(key)


class Async(Plain):
    async def put(self, key, data):
        super().put(key, data)

    async def get(self, key):
        return super().get(key)


def key_of(data, folder="tenuto/default"):
    return f"{folder}/{hashlib.sha256(data).hexdigest()}"


def shown(caught):
    return "".join(traceback.format_exception(caught.value))


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.fixture(autouse=True)
def no_real_cloud(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with object_stores.minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="module")
def azurite(tmp_path_factory):
    with object_stores.azurite(tmp_path_factory.mktemp("azurite")) as server:
        yield server


@pytest.fixture(params=["file", "plain", "async", *SERVERS])
def store(request, tmp_path, monkeypatch):
    local = {"file": (tmp_path / "new blobs").as_uri(), "plain": Plain(), "async": Async()}
    if request.param in local:
        return local[request.param]
    url, variables = request.getfixturevalue(request.param)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return url


on_servers = pytest.mark.parametrize("store", SERVERS, indirect=True)


@pytest.fixture
def blobs(store):
    return open_blobs(store, ENV)


@pytest.fixture
def dead():
    """A socket that refuses connections until it listens, and a store's URL that leads to it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{held.getsockname()[1]}"
        yield held, f"s3://b?endpoint={endpoint}&access_key_id=id&secret_access_key={SECRET}"


@pytest.mark.parametrize("size", [0, 1, PART_BYTES, 5 * PART_BYTES + 1])
async def test_another_client_reads_what_was_put(store, blobs, size):
    data = random.Random(size).randbytes(size)
    await blobs.put(key_of(data), data)
    found = await open_blobs(store, ENV).get(key_of(data))
    assert type(found) is bytes
    assert key_of(found) == key_of(data)


async def test_keys_that_look_alike_are_apart(blobs):
    keys = ["tenuto/a/b/c", "tenuto/a%2Fb/c", "tenuto/a%252Fb/c", "tenuto/%2E%2E/c", "bucket/c"]
    for key in keys:
        await blobs.put(key, key.encode())
    assert [(await blobs.get(key)).decode() for key in keys] == keys


async def test_one_key_is_put_many_times_at_once(blobs):
    data = random.Random(0).randbytes(PART_BYTES + 1)
    await asyncio.gather(*(blobs.put(key_of(data), data) for _ in range(4)))
    assert key_of(await blobs.get(key_of(data))) == key_of(data)


async def test_a_put_repairs_a_damaged_blob(blobs):
    await blobs.put(key_of(b"whole"), b"wh")
    await blobs.put(key_of(b"whole"), b"whole")
    assert await blobs.get(key_of(b"whole")) == b"whole"


@pytest.mark.parametrize("store", ["file", *SERVERS], indirect=True)
async def test_keys_are_listed_in_order_from_a_place(blobs):
    keys = ["a-1", "a/1", "a/2", "b/1/x", "c"]
    for key in [*(f"listed/deep/{key}" for key in keys), "listed/deeper/a"]:
        await blobs.put(key, b"1")
    assert await blobs.keys("listed/deep", "", 9) == keys
    assert await blobs.keys("listed/deep", "a/1", 2) == keys[2:4]
    assert await blobs.keys("listed/deep", "b", 9) == keys[3:]
    assert await blobs.keys("listed/deep", "c", 9) == await blobs.keys("un/listed", "", 9) == []


async def test_a_missing_key_is_named(blobs):
    with pytest.raises(BlobError, match=f"{KEY}.*does not have it"):
        await blobs.get(KEY)


async def test_no_key_leaves_the_store(blobs, tmp_path):
    keys = ["", ".", "..", "../a", "a/../../b", "a/./b", "a//b", "a/", "a\\b", "C:/a/b", "a\0"]
    for key in [*keys, str(tmp_path / "outside"), "a\n", "a\ud800", "a" * 1025]:
        with pytest.raises(BlobError, match="relative path"):
            await blobs.put(key, b"data")
        with pytest.raises(BlobError, match="relative path"):
            await blobs.get(key)
    assert list(tmp_path.iterdir()) == []


@on_servers
async def test_an_object_is_named_by_the_prefix_and_the_key(store, blobs):
    key = key_of(b"named", "tenuto/caf%C3%A9")
    await blobs.put(key, b"named")
    url = urlsplit(store)
    bucket = from_url(
        f"{url.scheme}://{url.netloc}",
        config=dict(parse_qsl(url.query)),
        client_options={"allow_http": True},
    )
    assert f"prefix/{key}" in [found["path"] for found in await bucket.list().collect_async()]


@on_servers
async def test_wrong_credentials_are_not_repeated(store, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", SECRET)
    blobs = open_blobs(store, ENV)
    for call in (lambda: blobs.put(KEY, b"data"), lambda: blobs.get(KEY)):
        with pytest.raises(BlobError, match=f"{KEY}.*403") as caught:
            await call()
        assert SECRET not in shown(caught)


@pytest.mark.clients
async def test_a_signature_in_the_request_is_not_repeated(azurite):
    url, variables = azurite
    url += f"&account_name={variables['AZURE_STORAGE_ACCOUNT_NAME']}"
    with pytest.raises(BlobError, match="403") as caught:
        await open_blobs(f"{url}&sas_key=sv%3D2023-11-03%26sig%3D{SECRET}", ENV).get(KEY)
    assert SECRET.rstrip("=") not in shown(caught)


@on_servers
async def test_a_missing_bucket_fails_a_put(store):
    blobs = open_blobs(store.replace(object_stores.BUCKET, "absent"), ENV)
    with pytest.raises(BlobError, match=r"NoSuchBucket|ContainerNotFound"):
        await blobs.put(KEY, b"data")


@on_servers
async def test_the_environment_may_give_the_endpoint(store, blobs, monkeypatch):
    await blobs.put(key_of(b"found"), b"found")
    url, endpoint = store.split("?endpoint=")
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", endpoint)
    assert await open_blobs(url, ENV).get(key_of(b"found")) == b"found"


async def test_a_dead_endpoint_is_named(dead, monkeypatch):
    held, url = dead
    endpoint = f"http://127.0.0.1:{held.getsockname()[1]}"
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"{endpoint}/outranked")
    with pytest.raises(BlobError, match=f"{endpoint}/b/{KEY}") as caught:
        await asyncio.wait_for(open_blobs(url, ENV).put(KEY, b"data"), 30)
    assert SECRET not in shown(caught)


async def test_a_silent_endpoint_times_out(dead):
    held, url = dead
    held.listen()
    with pytest.raises(BlobError, match=KEY):
        await asyncio.wait_for(open_blobs(f"{url}&read_timeout=50ms", ENV).get(KEY), 30)


async def test_files_and_new_folders_are_private(tmp_path):
    await open_blobs(tmp_path / "a" / "b", ENV).put(KEY, b"data")
    assert files(tmp_path) == [tmp_path / "a" / "b" / KEY]
    modes = [stat.S_IMODE(path.stat().st_mode) for path in sorted(tmp_path.rglob("*"))]
    assert modes == [0o700] * 4 + [0o600]


async def test_a_file_is_synced_before_it_appears_and_its_folder_after(tmp_path, monkeypatch):
    path, synced = tmp_path / "blobs" / KEY, []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, path.exists())))
    await open_blobs(tmp_path / "blobs", ENV).put(KEY, b"data")
    assert synced[-2:] == [(path.stat().st_ino, False), (path.parent.stat().st_ino, True)]
    assert {folder.stat().st_ino for folder in path.parents[:4]} <= dict(synced).keys()


async def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left")

    blobs = open_blobs(tmp_path, ENV)
    await blobs.put(KEY, b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(BlobError, match="No space left"):
        await blobs.put(KEY, b"new")
    assert [path.read_bytes() for path in files(tmp_path)] == [b"old"]


def test_processes_share_a_folder(tmp_path):
    program = """if True:
        import asyncio, sys
        from tenuto.blobs import open_blobs
        from tenuto.env import Env

        async def main():
            blobs, data = open_blobs(sys.argv[1], Env()), bytes(range(256)) * 4096
            for _ in range(20):
                await blobs.put(sys.argv[2], data)
                assert await blobs.get(sys.argv[2]) == data

        asyncio.run(main())
    """
    words = [sys.executable, "-c", program, tmp_path.as_uri(), KEY]
    writers = [subprocess.Popen(words) for _ in range(4)]
    assert [writer.wait() for writer in writers] == [0] * 4
    assert files(tmp_path) == [tmp_path / KEY]


async def test_a_folder_is_shared_with_the_java_sample(tmp_path):
    key = key_of(b"[]", "claimcheck-blobs")
    path = tmp_path / hashlib.sha256(key.encode()).hexdigest()
    await open_blobs(tmp_path, ENV).put(key, b"[]")
    assert files(tmp_path) == [path]


async def test_only_plain_methods_leave_the_event_loop():
    threads = []

    async def get(key):
        threads.append(threading.current_thread())
        return bytearray(b"data")

    def put(key, data):
        threads.append(threading.current_thread())

    blobs = open_blobs(SimpleNamespace(put=put, get=get), ENV)
    await blobs.put(KEY, b"data")
    assert await blobs.get(KEY) == b"data"
    assert [thread is threading.current_thread() for thread in threads] == [False, True]


async def test_a_wrapped_async_method_is_awaited():
    store = Async()
    wrapped = SimpleNamespace(put=lambda *args: store.put(*args), get=store.get)
    await open_blobs(wrapped, ENV).put(KEY, b"data")
    assert store.held == {KEY: b"data"}


async def test_a_users_exception_is_told_without_credentials(monkeypatch):
    def fail(*args):
        raise ConnectionError(f"{SECRET} refused at https://me:hunter2@blobs.invalid/a?sig=hunter2")

    monkeypatch.setenv("STORE_TOKEN", SECRET)
    with pytest.raises(BlobError) as caught:
        await open_blobs(SimpleNamespace(put=fail, get=fail), ENV).put(KEY, b"data")
    cause = "ConnectionError: *** refused at https://blobs.invalid/a"
    assert str(caught.value) == f"Cannot write blob '{KEY}': {cause}"
    assert "hunter2" not in shown(caught)


async def test_a_users_store_must_return_bytes():
    store = Plain()
    store.held[KEY] = "text"
    with pytest.raises(BlobError, match="returned str, not bytes"):
        await open_blobs(store, ENV).get(KEY)


@pytest.mark.parametrize(
    ("named", "remedy"),
    [
        ("blobs", "file:///folder"),
        ("ftp://host/blobs", "s3://bucket/prefix"),
        ("file://relative/blobs", "absolute path"),
        ("file:///blobs?mode=1", "no settings"),
        ("s3://", "s3://bucket/prefix"),
        ("s3://[", "malformed"),
        ("gs://bucket/../other", "gs://bucket/prefix"),
        (f"s3://id:{SECRET}@bucket", "environment variables"),
        ("s3://bucket?endpoint", "name=value"),
        ("s3://bucket?endpoint=127.0.0.1:9000", "must be a URL"),
        (f"s3://bucket?secret_access_key={SECRET}&colour=red", "unknown setting.*colour"),
        ("gs://bucket?colour=red", "unknown setting.*colour"),
        ("az://container?colour=red", "unknown setting.*colour"),
        ("s3://bucket?timeout=soon", "bad setting.*soon"),
        ({}, "dict lacks put or get"),
    ],
)
def test_what_is_no_store_is_refused_with_a_remedy(named, remedy):
    with pytest.raises(ValueError, match=remedy) as caught:
        open_blobs(named, ENV)
    assert SECRET not in shown(caught)


async def test_only_clouds_need_the_extra(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "tenuto.blobs.cloud")
    monkeypatch.setitem(sys.modules, "obstore.store", None)
    with pytest.raises(ValueError, match=r"pip install 'tenuto\[blobs\]'"):
        open_blobs("s3://bucket", ENV)
    await open_blobs(tmp_path, ENV).put(KEY, b"data")
    assert files(tmp_path) == [tmp_path / KEY]
