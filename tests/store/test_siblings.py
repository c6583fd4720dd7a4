import pytest

from support.stores.sql_fixtures import name_in, only_on
from tenuto.env import Env
from tenuto.store import open_store, siblings
from tenuto.store.protocol import StoreError

db = only_on("postgresql", "mysql")


async def test_a_database_is_created_if_the_user_may_and_is_then_kept(db):
    url = db.url("group")
    with pytest.raises(StoreError, match="Cannot use or create the database group_one") as caught:
        await siblings.make(url, "one", Env())
    assert "sesame" not in str(caught.value)
    is_postgres = db.scheme == "postgresql"
    db.admin("ALTER USER tenuto CREATEDB" if is_postgres else "GRANT ALL ON group_one.* TO tenuto")
    try:
        made = await siblings.make(url, "one", Env())
    finally:
        if is_postgres:
            db.admin("ALTER USER tenuto NOCREATEDB")
    assert name_in(made) == "group_one"
    await (await open_store(made, Env())).close()
    assert await siblings.make(url, "one", Env()) == made
