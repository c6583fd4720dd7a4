"""Where state is kept. `protocol` says what every store promises; no workflow rule lives here."""

from tenuto.env import Env
from tenuto.store.protocol import Store, StoreError
from tenuto.store.sqlite import SqliteStore

_SQLITE = "sqlite:///"


async def open_store(url: str, env: Env) -> Store:
    """Open a store, and set it up if it is empty. Raises `StoreError`."""
    if not url.lower().startswith(_SQLITE) or url.lower() == _SQLITE:
        # The rest of the URL may hold a password.
        scheme = f"{url.partition('://')[0]}://..." if "://" in url else url
        raise StoreError(
            f"{scheme!r} is not a store that this version can open. "
            "Write sqlite:///relative.db or sqlite:////absolute.db."
        )
    return SqliteStore(url[len(_SQLITE) :], env)
