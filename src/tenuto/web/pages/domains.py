"""The list of domains, and the settings of one."""

from starlette.responses import RedirectResponse, Response

from tenuto.web.addresses import link
from tenuto.web.visit import ROWS, Visit
from tenuto.wire import methods, pb


async def listed(visit: Visit) -> Response:
    request = pb.ListDomainsRequest(page_size=ROWS, next_page_token=visit.token())
    page = await visit.call(methods.LIST_DOMAINS, request)
    found = sorted(page.domains, key=lambda domain: domain.name)
    return visit.page("domains.html", found=found, more=page.next_page_token)


async def home(visit: Visit) -> Response:
    return RedirectResponse(link(visit.domain, "runs"), 303)


async def settings(visit: Visit) -> Response:
    found = await visit.call(methods.DESCRIBE_DOMAIN, pb.DescribeDomainRequest(name=visit.domain))
    request = pb.ListFailoverHistoryRequest(
        filters={"domain_id": found.domain.id},
        pagination={"page_size": ROWS, "next_page_token": visit.token()},
    )
    page = await visit.call(methods.FAILOVER_HISTORY, request)
    return visit.page(
        "settings.html", record=found.domain, events=page.failover_events, more=page.next_page_token
    )
