"""Structured logs: one line for each record, with the fields given as `extra`."""

import logging
import sys
from datetime import UTC, datetime
from typing import Any

import msgspec

_STANDARD = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime"}


def _json(value: Any) -> str:
    return msgspec.json.encode(value, enc_hook=repr).decode()


class _Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message = _printable(record.getMessage())
        extra = {key: value for key, value in vars(record).items() if key not in _STANDARD}
        stack = _printable(self.formatException(record.exc_info)) if record.exc_info else ""
        if self._as_json:
            fields = {"time": time, "level": record.levelname.lower(), "logger": record.name}
            return _json(
                fields | {"message": message} | extra | ({"stack": stack} if stack else {})
            )
        pairs = "".join(f" {key}={_json(value)}" for key, value in extra.items())
        return f"{time} {record.levelname:<7} {message}{pairs}\n{stack}".rstrip("\n")


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def configure(style: str | None, level: str) -> None:
    """Log to standard error: by default as text to a terminal, and as JSON to anything else."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=style == "json" if style else not sys.stderr.isatty()))
    logging.basicConfig(level=level.upper(), handlers=[handler])
