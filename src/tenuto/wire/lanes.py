"""A lane's policy, as JSON in a start's header or a domain's data, and the calls on lanes."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from tenuto.wire import limits, reserved
from tenuto.wire.errors import BadRequest
from tenuto.wire.messages import Record

HEADER = f"{reserved.HEADER_PREFIX}lane"

PREFIX = "tenuto-lane:"
"""With a lane's name, its workflow id; with a workflow type, the key of its policy in a domain."""

TYPE, KEY = "type:", "key:"
"""A lane's name is one of these, and then the workflow type or the key."""

DISCARDED = "Discarded by lane "
"""How the reason of a discarded run's failure begins."""

NAME, PLACE = "tenuto-lane", "tenuto-lane-place"
"""In the partition config of a waiting run's description."""

Kind = Literal["parallel", "serial_wait", "serial_discard", "serial_priority"]

_Seconds = Annotated[float, Meta(ge=0, le=1e9)]


class Policy(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Times are seconds, and zero is none."""

    key: str = ""
    policy: Kind = "serial_wait"
    limit: Annotated[int, Meta(ge=1, le=limits.LANE_PLACES)] = 1
    queue: Annotated[int, Meta(ge=0, le=limits.LANE_PLACES)] = 100_000
    wait: _Seconds = 0
    grace: _Seconds = 30
    rate: Annotated[float, Meta(ge=0, le=1e6)] = 0
    per: Annotated[float, Meta(gt=0, le=1e9)] = 1
    debounce: _Seconds = 0

    @property
    def binds(self) -> bool:
        return self.policy != "parallel" or bool(self.rate or self.debounce)


FREE = Policy(policy="parallel")


def parse(data: bytes | str, *, is_keyed: bool) -> Policy:
    try:
        policy = msgspec.json.decode(data, type=Policy)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadRequest(f"The lane is not valid: {error}") from None
    if bool(policy.key) != is_keyed:
        raise BadRequest("A start's lane needs a key, and a workflow type's lane has none.")
    if len(policy.key.encode()) > limits.NAME_BYTES:
        raise BadRequest(f"The lane's key is longer than the limit of {limits.NAME_BYTES} bytes.")
    if policy.policy == "parallel" and policy.limit != 1:
        raise BadRequest("A parallel lane has no limit. For at most N at once, use serial_wait.")
    if 0 < policy.wait <= max(policy.debounce, policy.grace * (policy.policy == "serial_priority")):
        raise BadRequest("The lane's wait must be longer than its debounce and its grace.")
    if policy.rate and policy.per / policy.rate > 1e9:
        raise BadRequest("The lane's rate is too low to ever admit a second run.")
    return policy


class SetLane(Record):
    domain: str
    name: str
    policy: bytes  # As JSON.


class AskLanes(Record):
    """For a description, a lane's name and how many of its runs; for a list, a page's start."""

    domain: str
    name: str
    count: Annotated[int, Meta(ge=1, le=limits.PAGE_RUNS)]


class Member(msgspec.Struct):
    workflow_id: str
    state: Literal["holding", "stopping", "waiting"]
    arrived_at: int


class LaneInfo(msgspec.Struct):
    name: str
    policy: Policy
    holders: int = 0
    waiters: int = 0
    members: list[Member] = []
