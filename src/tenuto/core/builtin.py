"""The local domains of the server's own workflows, under the names that Cadence's tools use."""

SYSTEM = "cadence-system"
BATCHER = "cadence-batcher"

IDS = {
    SYSTEM: "00000000-0000-7000-8000-000000000001",
    BATCHER: "00000000-0000-7000-8000-000000000002",
}
RETENTION_DAYS = 7
