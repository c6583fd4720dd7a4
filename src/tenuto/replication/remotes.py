"""This node's links to the other clusters, and how each end knows the other."""

import asyncio
import functools

from tenuto.cluster import calls, peers
from tenuto.core.group import Group
from tenuto.env import SECOND, Env
from tenuto.wire import link
from tenuto.wire.errors import BadRequest, Unreachable
from tenuto.wire.link_client import START_ONE, Dial, LinkChannel
from tenuto.wire.methods import Method
from tenuto.wire.service import Caller

PREFIX = "cluster "
TIMEOUT = 30 * SECOND


def _terms(group: Group, source: str, target: str) -> str:
    """Two clusters that differ on these could both write under one failover version."""
    versions = (f"{name}={group.members[name].initial_version}" for name in (source, target))
    return f"{' to '.join(versions)} of {group.increment}"


def check_credential(group: Group, given: str, link_id: str) -> None:
    terms, _, proof = given.removeprefix(PREFIX).rpartition(" ")
    if not group.others:
        raise BadRequest("This server was started without --clusters.")
    calls.check_credential(
        proof, group.secret, f"{terms} {link_id}", "The clusters' secrets differ."
    )
    if terms not in (_terms(group, source, group.here) for source in group.others):
        ours = ", ".join(f"{name}={m.initial_version}" for name, m in group.members.items())
        raise BadRequest(
            f"The clusters' files disagree. The call is from {terms}, but this is "
            f"{group.here}, whose initial failover versions are {ours} of {group.increment}."
        )


class Remotes:
    def __init__(self, group: Group, env: Env, dial: Dial) -> None:
        def metadata(target: str, link_id: str) -> dict[str, str]:
            terms = _terms(group, group.here, target)
            proof = calls.credential(group.secret, f"{terms} {link_id}", calls.VERSION)
            return {link.PEER_HEADER: f"{PREFIX}{terms} {proof}"}

        self._channels = {
            name: LinkChannel(
                group.members[name].address,
                env,
                dial,
                functools.partial(metadata, name),
                is_watched=True,
            )
            for name in group.others
        }

    async def call[Q, R](
        self,
        cluster: str,
        method: Method[Q, R],
        request: Q,
        timeout: int = TIMEOUT,
        caller: Caller = peers.NOBODY,
    ) -> R:
        if cluster not in self._channels:
            raise Unreachable(f"This server's --clusters file has no cluster {cluster!r}.")
        try:
            return await peers.send(self._channels[cluster], method, request, timeout, caller)
        except Unreachable as error:
            raise Unreachable(str(error).removesuffix(START_ONE)) from None

    async def close(self) -> None:
        await asyncio.gather(*(channel.close() for channel in self._channels.values()))
