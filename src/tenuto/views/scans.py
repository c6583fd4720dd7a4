"""Scans, fixes and their findings, in words."""

from tenuto.views import words
from tenuto.wire.scans import SCANNER, Finding, Report, Scope

TONES = {"corrupted": "bad", "failed": "bad", "fixed": "good", "skipped": "warning"}

_NOUNS = {"run": "run", "workflow": "workflow id", "listing": "listing", "task": "task"}


def title(workflow_type: str, report: Report | None) -> str:
    if workflow_type == SCANNER:
        return "Scan"
    return "Dry run" if report and report.scope.dry_run else "Fix"


def checked(report: Report) -> str:
    counts = (words.count(count, _NOUNS[kind]) for kind, count in report.checked.items() if count)
    return ", ".join(counts) or "nothing"


def outcome(report: Report) -> str:
    results = dict.fromkeys(result for counts in report.counts.values() for result in counts)
    return ", ".join(f"{report.total(each):,} {each}" for each in results) or "no findings"


def scope(asked: Scope) -> str:
    return "; ".join(", ".join(names) for names in (asked.domains, asked.invariants) if names)


def detail(finding: Finding) -> str:
    copy = finding.copy and f"Its rows are kept as {finding.copy}."
    return " ".join(filter(None, [finding.problem, finding.remedy, copy]))
