"""The store on PostgreSQL, through asyncpg."""

from tenuto.env import Env
from tenuto.store.postgresql.driver import Postgres
from tenuto.store.protocol import Database
from tenuto.store.sql.database import SqlDatabase
from tenuto.store.urls import Url


async def connect(url: Url, env: Env) -> Database:
    return SqlDatabase(Postgres(url))
