"""Transitions of a workflow id other than a call's own, which another node may have."""

import functools
import typing
from collections.abc import Callable
from typing import Any, Concatenate

from tenuto.cluster import calls
from tenuto.cluster.peers import Peers
from tenuto.core import archival, keeping, lanes, leases, schedules
from tenuto.core.workflow import Turn
from tenuto.engine import archives
from tenuto.engine.runs import Runs, Target
from tenuto.store.protocol import shard_of
from tenuto.wire.methods import Codec, Method

# These names and signatures are part of the calls between nodes.
_TRANSITIONS: dict[str, Callable[..., Any]] = {
    "describe lane": lanes.describe,
    "expect policy": lanes.expect_change,
    "change policy": lanes.changed,
    "position": lanes.position,
    "jam": lanes.jam,
    "restore place": lanes.restore,
    "keep": keeping.keep,
    "schedule entry": schedules.entry,
    "renew": leases.renew,
    "is session": leases.is_session,
    "hand back": leases.hand_back,
    "decline": leases.decline,
    "detach": leases.detach,
    "order archival": archives.order,
    "settle archival": archival.settle,
    "postpone archival": archival.postpone,
}
_NAMES = {transition: name for name, transition in _TRANSITIONS.items()}


@functools.cache
def _codecs(name: str) -> tuple[Codec[Any], Codec[Any]]:
    _, *arguments, result = typing.get_type_hints(_TRANSITIONS[name]).values()
    return calls.codec(tuple[*arguments]), calls.codec(result)  # type: ignore[valid-type]


class Afar:
    def __init__(self, runs: Runs, peers: Peers | None, shards: int) -> None:
        self._runs = runs
        self._peers = peers
        self._shards = shards

    async def update[**P, T](
        self,
        target: Target,
        transition: Callable[Concatenate[Turn, P], T],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Like `Runs.update`, with positional arguments."""
        name = _NAMES[transition]
        if self._peers is None:
            return await self._runs.update(target, transition, *args, **kwargs)
        arguments, result = _codecs(name)
        key = (target.domain.id, target.workflow_id)
        outcome: T = await self._peers.at_owner(
            shard_of(*key, self._shards),
            lambda _: self._runs.update(target, transition, *args, **kwargs),
            Method(calls.STEP.path, calls.STEP.request, result),
            calls.Step(calls.Address(*key, target.run_id), name, arguments.encode(args)),
        )
        return outcome

    async def serve(self, target: Target, step: calls.Step) -> bytes:
        arguments, result = _codecs(step.name)
        transition = _TRANSITIONS[step.name]
        return result.encode(
            await self._runs.update(target, transition, *arguments.parse(step.arguments))
        )
