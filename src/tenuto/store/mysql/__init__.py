"""The store on MySQL, through asyncmy."""

from tenuto.env import Env
from tenuto.store.mysql.driver import MySql
from tenuto.store.protocol import Database
from tenuto.store.sql.database import SqlDatabase
from tenuto.store.urls import Url


async def connect(url: Url, env: Env) -> Database:
    return SqlDatabase(MySql(url))
