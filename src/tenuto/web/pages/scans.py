"""The reports of the scanner and the fixer."""

from starlette.responses import Response

from tenuto.core.builtin import SYSTEM
from tenuto.sdk.kept import Kept
from tenuto.views import scans
from tenuto.web.addresses import segment
from tenuto.web.visit import Visit

_PASSES = 20


async def listed(visit: Visit) -> Response:
    found = await Kept(visit.call, visit.site.env).passes(_PASSES)
    return visit.page("scans.html", found=found, scans=scans, segment=segment)


async def one(visit: Visit) -> Response:
    kept, page = Kept(visit.call, visit.site.env), visit.number("after")
    job, report = await kept.report(visit.names["name"])
    findings = await kept.findings(report, page) if report else []
    more = page + 1 if report and page + 1 < report.pages + bool(report.recent) else ""
    return visit.page(
        "scan.html",
        job=job,
        report=report,
        findings=findings,
        more=more,
        scans=scans,
        system=SYSTEM,
    )
