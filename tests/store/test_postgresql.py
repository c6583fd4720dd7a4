"""PostgreSQL's own settings. `test_sql_servers.py` has what it shares with MySQL."""

import contextlib
import shutil
import subprocess

import pytest

from support.processes import free_port
from support.stores.local import program
from support.stores.sql_fixtures import listing, name_in, only_on, until, writer
from tenuto.store.protocol import Outcome, StoreError
from tenuto.store.sql.driver import Use

db = only_on("postgresql")


@contextlib.asynccontextmanager
async def setting(db, name, value):
    async def change(statement, wanted):
        db.admin(statement)
        db.admin("SELECT pg_reload_conf()")
        await until(lambda: db.admin(f"SELECT current_setting('{name}')") == wanted)

    usual = db.admin(f"SELECT current_setting('{name}')")
    await change(f"ALTER SYSTEM SET {name} = {value}", [(value,)])
    try:
        yield
    finally:
        await change(f"ALTER SYSTEM RESET {name}", usual)


async def test_a_server_that_does_not_sync_is_refused(db, opened):
    url = db.emptied()
    async with setting(db, "fsync", "off"):
        with pytest.raises(StoreError, match="Set fsync = on"):
            await opened(url)


@pytest.mark.parametrize(("asked", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
async def test_commits_are_synchronous_whatever_is_asked(db, opened, asked, used):
    store = await opened(f"{db.emptied()}?synchronous_commit={asked}")
    assert (await store._pool.fetch(Use.COMMIT, "SHOW synchronous_commit"))[0][0] == used


async def test_a_database_that_is_read_only_or_not_unicode_is_refused(db, opened):
    with pytest.raises(StoreError, match="Name the primary"):
        await opened(f"{db.emptied()}?default_transaction_read_only=on")
    db.admin("CREATE DATABASE latin OWNER tenuto ENCODING 'LATIN1' TEMPLATE template0")
    with pytest.raises(StoreError, match="ENCODING 'UTF8'"):
        await opened(db.url("latin"))


async def test_a_schema_of_its_own_shares_a_database_whatever_its_collation(db, opened):
    db.needs(15)
    locale = "LOCALE_PROVIDER icu ICU_LOCALE 'en' TEMPLATE template0"
    db.admin(f"CREATE DATABASE shop {locale}")
    db.admin("CREATE TABLE runs (id int)", "shop")
    url = f"{db.url('shop')}?search_path=flows"
    with pytest.raises(StoreError, match="Create the schema"):
        await opened(url)
    db.admin("CREATE SCHEMA flows AUTHORIZATION tenuto", "shop")
    store = await opened(url)
    await store.add_attribute_kinds({"a": 1, "B": 1})
    assert db.admin("SELECT min(name) FROM flows.attribute_kinds", "shop") == [("B",)]


async def test_a_node_needs_only_the_rights_to_read_and_write(db, opened):
    await opened(url := db.fresh())
    rights = "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO node"
    db.admin(f"CREATE USER node PASSWORD 'x'; {rights}", name_in(url))
    store = await opened(f"postgresql://node:x@{url.partition('@')[2]}")
    assert await (await writer(store))(listing("r")) is Outcome.COMMITTED


async def test_the_first_host_that_takes_writes_is_used(db, opened):
    url = db.emptied()
    assert await (await opened(url.replace("@", f"@127.0.0.1:{free_port()},"))).claims()


async def test_tls_checks_the_certificate(db, opened):
    def certificate(name):
        make = [program("openssl", "postgresql"), "req", "-x509", "-newkey", "ed25519", "-noenc"]
        make += ["-subj", "/CN=db", "-addext", "subjectAltName=IP:127.0.0.1"]
        make += ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
        subprocess.run(make, check=True, capture_output=True, cwd=db.data)
        shutil.chown(db.data / f"{name}.key", db.data.owner())
        return db.data / f"{name}.crt"

    url = f"{db.emptied()}?sslmode=verify-full&sslrootcert="
    ours, other = certificate("server"), certificate("other")
    with pytest.raises(StoreError, match="sslmode"):
        await opened(f"{url}{ours}")
    async with setting(db, "ssl", "on"):
        assert await (await opened(f"{url}{ours}")).claims()
        with pytest.raises(StoreError, match="certificate verify failed"):
            await opened(f"{url}{other}")
