"""The metrics of several processes on one port. The parent asks its children at each scrape."""

import contextlib
import threading
import time
from collections.abc import Iterable, Sequence
from multiprocessing.connection import Connection

from prometheus_client import REGISTRY, Metric

_PATIENCE = 2  # Seconds. A child that takes longer is left out.


def answer(parent: Connection) -> None:
    """In a child, from a thread, with its default registry."""

    def run() -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                parent.recv()
                parent.send(list(REGISTRY.collect()))

    threading.Thread(target=run, name="tenuto-metrics", daemon=True).start()


class Children:
    """A collector. Each child's series get its number as the label `process`."""

    def __init__(self, pipes: Sequence[Connection]) -> None:
        self._pipes = pipes
        self._asked: set[Connection] = set()  # Asking a stalled one again would fill its pipe.
        self._lock = threading.Lock()

    def collect(self) -> Iterable[Metric]:
        merged: dict[str, Metric] = {}
        for number, families in self._ask().items():
            for part in families:
                whole = Metric(part.name, part.documentation, part.type)
                merged.setdefault(part.name, whole).samples += (
                    sample._replace(labels=sample.labels | {"process": str(number)})
                    for sample in part.samples
                )
        return merged.values()

    def _ask(self) -> dict[int, list[Metric]]:
        answers = {}
        with self._lock:
            for pipe in set(self._pipes) - self._asked:
                with contextlib.suppress(OSError):
                    pipe.send(None)
                    self._asked.add(pipe)
            end = time.monotonic() + _PATIENCE
            for number, pipe in enumerate(self._pipes):
                with contextlib.suppress(EOFError, OSError):
                    if pipe.poll(max(end - time.monotonic(), 0)):
                        answers[number] = pipe.recv()
                        self._asked.remove(pipe)
        return answers
