"""MySQL's own settings. `test_sql_servers.py` has what it shares with PostgreSQL."""

import contextlib

import pytest

from support.stores.sql_fixtures import listing, name_in, only_on, writer
from tenuto.store import protocol as p
from tenuto.store.protocol import Outcome, StoreError
from tenuto.wire.limits import MIB

db = only_on("mysql")


@contextlib.contextmanager
def setting(db, name, value):
    db.admin(f"SET GLOBAL {name} = {value}")
    try:
        yield
    finally:
        db.admin(f"SET GLOBAL {name} = DEFAULT")


@pytest.mark.parametrize(
    ("name", "value", "remedy"),
    [
        ("innodb_flush_log_at_trx_commit", 2, "innodb_flush_log_at_trx_commit = 1"),
        ("sync_binlog", 0, "sync_binlog = 1"),
        ("max_allowed_packet", 4 * MIB, "max_allowed_packet to 32M"),
        ("read_only", 1, "Name the primary"),
    ],
)
async def test_a_server_that_is_set_wrongly_is_refused(db, opened, name, value, remedy):
    url = db.emptied()
    with setting(db, name, value), pytest.raises(StoreError, match=remedy):
        await opened(url)


async def test_the_servers_own_modes_change_nothing(db, opened):
    url, id = db.emptied(), "\\'\"\0"
    with setting(db, "sql_mode", "'NO_BACKSLASH_ESCAPES'"), setting(db, "autocommit", 0):
        store = await opened(url)
        await (await writer(store))(p.PutWorkflow("d", id, b"1"))
        await store.put_note(id, b"2")
        assert await store.workflow("d", id) == b"1"
    assert db.admin("SELECT name FROM notes", name_in(url)) == [(id.encode(),)]


async def test_a_row_beyond_a_packet_or_a_column_is_refused_alone(db, opened):
    url = db.emptied()
    with setting(db, "max_allowed_packet", 32 * MIB):
        store = await opened(url)
        epoch = (await p.acquire(store, [0]))[0]
    writes = [p.PutPart("r", "k", bytes(16 * MIB)), listing("r"), p.PutPart("r", "k" * 3000, b"")]
    outcomes = await store.commit([p.Batch(0, epoch, [write]) for write in writes])
    assert outcomes == [Outcome.REFUSED, Outcome.COMMITTED, Outcome.REFUSED]


async def test_a_node_needs_only_the_rights_to_read_and_write(db, opened):
    await opened(url := db.fresh())
    rights = f"GRANT SELECT, INSERT, UPDATE, DELETE ON {name_in(url)}.* TO node"
    db.admin(f"CREATE USER node IDENTIFIED BY 'x'; {rights}")
    store = await opened(f"mysql://node:x@{url.partition('@')[2]}?sslmode=disable")
    assert await (await writer(store))(listing("r")) is Outcome.COMMITTED


async def test_tls_is_the_default_and_can_check_the_certificate(db, opened):
    url, authority = db.emptied(), f"sslrootcert={db.data}/ca.pem"
    with setting(db, "require_secure_transport", 1):
        for options in ("", f"sslmode=verify-ca&{authority}", f"socket={db.socket}"):
            assert await (await opened(f"{url}?{options}")).claims()
        with pytest.raises(StoreError, match="sslmode"):
            await opened(f"{url}?sslmode=disable")
    for options in (authority, "sslmode=verify-ca"):  # It is for no host, and signed by itself.
        with pytest.raises(StoreError, match="certificate verify failed"):
            await opened(f"{url}?{options}")


async def test_a_client_certificate_is_sent(db, opened):
    url = db.emptied()
    db.admin(f"CREATE USER signed REQUIRE X509; GRANT ALL ON {name_in(url)}.* TO signed")
    url = f"mysql://signed@{url.partition('@')[2]}"
    with pytest.raises(StoreError, match="Access denied"):
        await opened(url)
    files = f"sslcert={db.data}/client-cert.pem&sslkey={db.data}/client-key.pem"
    assert await (await opened(f"{url}?{files}")).claims()


async def test_a_url_with_an_unknown_option_or_no_database_is_refused(db, opened):
    with pytest.raises(StoreError, match="unknown option"):
        await opened(f"{db.emptied()}?ssl-mode=VERIFY_CA")
    with pytest.raises(StoreError, match="one host and a database"):
        await opened(db.url(""))
