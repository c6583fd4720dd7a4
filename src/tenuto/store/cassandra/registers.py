"""Small sets of values that change only by compare-and-set, one value at a time."""

from collections.abc import Awaitable, Callable

from tenuto.env import MILLISECOND, SECOND
from tenuto.store.cassandra.session import Contended, Session

TABLE = "tenuto_registers"

_READ = f"SELECT version, key, data FROM ${TABLE} WHERE name = ?"
_SWAP = f"UPDATE ${TABLE} SET version = ?, data = ? WHERE name = ? AND key = ? IF version = ?"
_BACKOFF = 20 * MILLISECOND


async def insist[T](session: Session, attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeat something that is safe to repeat, while it loses races."""
    env, deadline = session.env, None
    while True:
        try:
            return await attempt()
        except Contended:
            deadline = deadline or env.clock.now() + session.options.timeout * SECOND / 2
            if env.clock.now() >= deadline:
                raise
        await env.sleep(env.random.randrange(_BACKOFF))


def lost_race(session: Session) -> Contended:
    return Contended(f"Other nodes keep changing the same row of {session.url}. Try again.")


async def _read(session: Session, name: str) -> tuple[int | None, dict[str, bytes]]:
    rows = await session.rows(_READ, name)  # One page, so that it is one version.
    return rows[0][0] if rows else None, {key: data for _, key, data in rows}


async def read(session: Session, name: str) -> dict[str, bytes]:
    return (await _read(session, name))[1]


async def change(
    session: Session, name: str, edit: Callable[[dict[str, bytes]], tuple[str, bytes] | None]
) -> dict[str, bytes]:
    """Write the value that `edit` gives, if any, and return the values as they then were.

    An attempt in doubt may have taken effect, so `edit` must know its own work when it sees it.
    """

    async def attempt() -> dict[str, bytes]:
        version, found = await _read(session, name)
        if (edited := edit(found)) is None:
            return found
        key, data = edited
        if not await session.swap(_SWAP, (version or 0) + 1, data, name, key, version):
            raise lost_race(session)
        return found | {key: data}

    return await insist(session, attempt)
