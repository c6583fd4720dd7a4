"""The UI's addresses, in which a segment of the path can hold any name."""

import re
from urllib.parse import quote, unquote, urlencode

# Browsers resolve `.` and `..` however they are escaped, so those get a tilde before them.
_DOTS = re.compile(r"~*\.\.?")


def segment(name: object) -> str:
    text = quote(str(name), safe=":@,=")
    return f"~{text}" if _DOTS.fullmatch(text) else text


def name_in(text: str) -> str:
    name = unquote(text)
    return name.removeprefix("~") if _DOTS.fullmatch(name) else name


def with_query(path: str, /, **query: object) -> str:
    """Empty values are left out."""
    pairs = urlencode({key: value for key, value in query.items() if value})
    return f"{path}?{pairs}" if pairs else path


def link(domain: str, /, *names: object, **query: object) -> str:
    """The page of a domain that the names lead to. Empty ones are left out."""
    path = "/".join(segment(name) for name in (domain, *names) if name != "")
    return with_query(f"/domains/{path}", **query)
