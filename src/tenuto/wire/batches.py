"""A batch job's input and progress, in the JSON that Cadence's CLI and web UI write and read."""

from msgspec import Struct, field

from tenuto.wire.choices import BatchType, ResetType

TYPE, OLD_TYPE = "cadence-sys-batch-workflow-v2", "cadence-sys-batch-workflow"
TASK_LIST = "cadence-sys-batcher-tasklist"
TUNE = "cadence-sys-batch-tune-signal"
DOMAIN, OPERATOR, REASON = "CustomDomain", "Operator", "Reason"
"""Two search attributes of a job, and a key of its memo."""

RPS, CONCURRENCY, PAGE_SIZE, ATTEMPTS = 50, 5, 1000, 50


class _Go(Struct, rename="pascal"):
    pass


class Terminate(_Go):
    terminate_children: bool | None = None  # By default they are.


class Cancel(_Go):
    cancel_children: bool | None = None  # By default they are not.


class Signal(_Go):
    signal_name: str = ""
    input: str = ""
    sealed_input: bytes = b""  # In its place, for one that is compressed, encrypted or offloaded.


class Reset(_Go):
    """Times are microseconds."""

    reset_type: ResetType
    decision_offset: int = 0
    bad_binary_checksum: str = ""
    earliest_time: int | None = None
    latest_time: int | None = None
    skip_signal_reapply: bool = False


class Tuning(_Go):
    """Zero changes nothing."""

    rps: int = field(default=0, name="RPS")
    concurrency: int = 0


class Params(_Go):
    """A number that is not above zero takes its default."""

    domain_name: str
    query: str
    reason: str
    batch_type: BatchType
    terminate_params: Terminate = field(default_factory=Terminate)
    cancel_params: Cancel = field(default_factory=Cancel)
    signal_params: Signal = field(default_factory=Signal)
    reset_params: Reset | None = None
    rps: int = field(default=0, name="RPS")
    concurrency: int = 0
    page_size: int = 0
    attempts_on_retryable_error: int = 0


class Progress(_Go):
    page_token: bytes | None = None  # Always null. The counts say where a job goes on.
    current_page: int = 0
    total_estimate: int = 0
    success_count: int = 0
    error_count: int = 0
    rps: int = field(default=0, name="RPS")
    concurrency: int = 0
    errors: list[str] = []  # The first few.

    @property
    def done(self) -> int:
        return self.success_count + self.error_count
