"""What an import did, and what it found."""

from msgspec import Struct

NOT_COPIED = "It could not be copied."
DIVERGED = "It has moved at the source, and was not copied."


class Problem(Struct, frozen=True, order=True):
    workflow_id: str
    run_id: str
    problem: str

    @property
    def is_lasting(self) -> bool:
        """Whether it stays when nothing uses the source any more."""
        return self.problem.startswith((NOT_COPIED, DIVERGED))


class Report(Struct):
    """Each run is counted once, by the most that was done to it."""

    open: int = 0
    closed: int = 0
    copied: int = 0
    updated: int = 0
    unchanged: int = 0
    kept: int = 0
    events: int = 0
    search_attributes: int = 0
    schedules: int = 0
    held: int = 0
    released: int = 0
    remarks: list[str] = []
    problems: list[Problem] = []

    def remark(self, text: str) -> None:
        if text not in self.remarks:
            self.remarks.append(text)
