"""Tests for workflows: the real engine on a clock that skips ahead, fakes, and a replayer."""

from tenuto.sdk.replay import Nondeterminism
from tenuto.testing.environment import Blocked, Environment
from tenuto.testing.fakes import fake
from tenuto.testing.replayer import Replayer

__all__ = ["Blocked", "Environment", "Nondeterminism", "Replayer", "fake"]
