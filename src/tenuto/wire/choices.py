"""Words that the CLI offers as it starts, before it has loaded any codec."""

from typing import Literal

BatchType = Literal["terminate", "cancel", "signal", "reset", "pause", "resume", "refresh"]

ResetType = Literal[
    "FirstDecisionCompleted",
    "LastDecisionCompleted",
    "FirstDecisionScheduled",
    "LastDecisionScheduled",
    "LastContinuedAsNew",
    "BadBinary",
    "DecisionCompletedTime",
]
