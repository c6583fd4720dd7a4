"""Payloads above 4 KB go to a folder, in the format and with the names of Cadence's Java sample."""

import asyncio
import dataclasses
from pathlib import Path

import tenuto

TASK_LIST = "data-claimcheck"
payloads = tenuto.Payloads(store=Path("blobs"), threshold=4096, java_bucket="claimcheck-blobs")


@dataclasses.dataclass
class Job:
    jobId: str
    dataPoints: list[dict[str, float]]
    processedBy: str


@tenuto.activity(name="Activities::processPayload")
async def process(job: Job) -> Job:
    return dataclasses.replace(job, processedBy=f"{job.processedBy} (Processed)")


@tenuto.workflow(name="ClaimCheckDataConverterWorkflow")
async def claim_check() -> str:
    points = [{"timestamp": second, "value": second / 4} for second in range(200)]
    job = await process(Job("batch-job-20240115-001", points, "claimcheck-worker-v1"))
    return job.processedBy


async def main() -> None:
    async with (
        tenuto.connect("sqlite:///:memory:", payloads=payloads) as client,
        tenuto.Worker(client, TASK_LIST, [claim_check, process]),
    ):
        print(await client.execute(claim_check.options(task_list=TASK_LIST)))
        counts = client.payload_counts
        print(f"{counts.offloaded} bytes offloaded, {counts.inline} kept in history")


if __name__ == "__main__":
    asyncio.run(main())
