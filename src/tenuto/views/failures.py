"""Failures, as Tenuto's SDK, Cadence's Go and Java clients and the server report them."""

import contextlib
from dataclasses import dataclass

import msgspec

from tenuto.sdk import failures
from tenuto.sdk.failures import Report
from tenuto.views import payloads, words
from tenuto.wire import limits

_GO = "cadenceInternal:"
_LONGEST_REPORT = 128 * limits.KIB
_CAUSES = 10
_TRACES = ("\ngoroutine ", "\ncoroutine ", "\n\tat ")


@dataclass(frozen=True)
class Problem:
    type: str
    message: str
    stack: str = ""
    details: str = ""
    causes: tuple[str, ...] = ()
    """What led to it, nearest first, in a line each."""

    def line(self, limit: int = 200) -> str:
        return words.one_line(": ".join(filter(None, [self.type, self.message])), limit)

    def text(self) -> str:
        """All of it, on several lines."""
        head = ": ".join(filter(None, [self.type, self.message]))
        details = self.details and f"Details: {self.details}"
        causes = (f"Caused by {cause}" for cause in self.causes)
        return "\n".join(filter(None, [head, details, *causes, self.stack.rstrip()]))


class _Throwable(msgspec.Struct, rename={"type": "class", "message": "detailMessage"}):
    type: str
    message: str = ""
    cause: _Throwable | None = None


def read(reason: str, details: bytes) -> Problem:
    """From the two parts of a `Failure`."""
    shown = payloads.show(details, _LONGEST_REPORT, indent=False)
    kind = "" if reason == failures.FINAL else reason.removeprefix(_GO)
    if reason == _GO + "Generic":
        kind = "Error"
    if shown.form == "json" and not shown.is_cut:
        with contextlib.suppress(ValueError):  # Go sends a panic's message, then its stack.
            if reason == _GO + "Panic":
                text = f"[{shown.text}]"
                return Problem(kind, *msgspec.json.decode(text, type=tuple[str, str]))
        report = Report.parse(kind, shown.text.encode())
        return _reported(report, shown.text)
    text = words.cut(shown.text, payloads.LIMIT)
    if text.startswith('{"type":"') and (mended := _mended(text)):
        return _reported(mended, text)
    at = min((text.find(mark) for mark in _TRACES if mark in text), default=len(text))
    return Problem(kind, text[:at], text[at + 1 :])


def _reported(report: Report, json: str) -> Problem:
    causes: list[str] = []
    cause: Report | _Throwable | None = report.cause
    with contextlib.suppress(ValueError, RecursionError):
        cause = cause or msgspec.json.decode(json, type=_Throwable).cause
    while cause and len(causes) < _CAUSES:
        causes.append(Problem(cause.type, cause.message).line())
        cause = cause.cause
    message = report.message
    if json.startswith('"'):
        with contextlib.suppress(ValueError):
            message = msgspec.json.decode(json, type=str)
    data = b"" if report.details is None else msgspec.json.encode(report.details)
    message, stack = (words.cut(text, payloads.LIMIT) for text in (message, report.stack))
    return Problem(report.type, message, stack, payloads.show(data).text, tuple(causes))


def _mended(text: str) -> Report | None:
    """A report that was cut short in its message or its stack, perhaps within an escape."""
    for end in range(len(text), len(text) - 7, -1):
        with contextlib.suppress(ValueError, RecursionError):
            return msgspec.json.decode(text[:end] + '…"}', type=Report)
    return None
