"""A database's URL. Its password and options stay out of whatever is printed."""

import re
import urllib.parse
from dataclasses import dataclass

from tenuto.store.protocol import StoreError

_SCHEME = re.compile(r"[\w+]+")
_SECRETS = re.compile(r"(?<=://).*@|\?.*", re.DOTALL)


def redact(url: str) -> str:
    """Without the user, the password and the options, even if they are not escaped."""
    scheme, is_url, rest = url.partition("://")
    if scheme.lower() == "sqlite":
        return url
    if not (is_url and _SCHEME.fullmatch(scheme)):
        return "..."
    # After a question mark, an @ may end a password or be part of an option.
    return f"{scheme}://..." if "@" in rest.partition("?")[2] else _SECRETS.sub("", url)


@dataclass(frozen=True, repr=False)
class Url:
    text: str
    """Whole, for a driver that reads URLs itself."""

    hosts: list[tuple[str, int | None]]
    user: str
    password: str
    database: str
    options: dict[str, str]

    def __repr__(self) -> str:
        return redact(self.text)

    def scrub(self, error: object) -> str:
        """A driver's message, which may quote what it was given."""
        message = (str(error) or type(error).__name__).replace(self.text, repr(self))
        for secret in filter(None, (self.password, urllib.parse.quote(self.password, safe=""))):
            message = message.replace(secret, "***")
        return message


def parse(text: str) -> Url:
    """`scheme://user:password@host:port,host:port/database?option=value`."""
    try:
        parts = urllib.parse.urlsplit(text)
        if text.count("@") > min(parts.netloc.count("@"), 1) or parts.fragment:
            raise ValueError
        if ":" in (parts.password or ""):  # Drivers differ on what this would mean.
            raise ValueError
        places = parts.netloc.rpartition("@")[2].split(",")
        hosts = [urllib.parse.urlsplit(f"//{place}") for place in places]
        return Url(
            text,
            [(host.hostname, host.port) for host in hosts if host.hostname],
            urllib.parse.unquote(parts.username or ""),
            urllib.parse.unquote(parts.password or ""),
            urllib.parse.unquote(parts.path.strip("/")),
            dict(urllib.parse.parse_qsl(parts.query)),
        )
    except ValueError:
        raise StoreError(
            f"{redact(text)} is malformed. Write SCHEME://USER:PASSWORD@HOST:PORT/DATABASE, and "
            "percent-encode any of @ : / ? # [ ] in a password or an option."
        ) from None
