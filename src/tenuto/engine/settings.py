"""Where the engine may archive, whom it serves, and the bounds on its memory."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tenuto.wire.limits import MIB

if TYPE_CHECKING:
    from tenuto.auth.settings import AuthSettings


@dataclass(frozen=True, slots=True)
class Settings:
    cache_bytes: int = 64 * MIB
    commit_bytes: int = 16 * MIB  # A commit takes no further workflow once it is this large.
    backlog_page: int = 1000  # Tasks of one list.
    wakeup_page: int = 10_000
    gate_width: int = 128  # The changes in a commit up to which new work is let in.
    gate_queue: int = 8192  # One domain gets half.
    archives: tuple[str, ...] = field(default=(), repr=False)  # URLs or paths.
    auth: AuthSettings | None = None
