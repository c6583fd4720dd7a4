"""Signing in and out. The token stays in the browser, in a cookie that no script can read."""

from starlette.responses import RedirectResponse, Response

from tenuto.env import SECOND
from tenuto.web.visit import COOKIE, Visit
from tenuto.wire import claims
from tenuto.wire.errors import BadToken

_COOKIE_BYTES = 4000  # A browser drops a larger one without a word.


def form(visit: Visit, error: str = "", code: int = 200) -> Response:
    after = visit.form.get("next") or ("/" if visit.is_post else visit.varied())
    return visit.page("sign_in.html", code, error=error, after=after, domain="")


async def sign_in(visit: Visit) -> Response:
    if not (visit.is_post and visit.site.verifier):
        return RedirectResponse("/", 303)
    token = claims.bare(visit.form.get("token", "").encode())
    if len(token) > _COOKIE_BYTES:
        return form(
            visit, f"The token is above the {_COOKIE_BYTES} bytes that a cookie holds.", 400
        )
    try:
        rights = await visit.site.verifier.verify(token)
    except BadToken as error:
        return form(visit, str(error), 401)
    after, request = visit.form.get("next", ""), visit.request
    is_ours = after[:1] == "/" and after[1:2] not in ("/", "\\") and after.isprintable()
    response = RedirectResponse(after if is_ours else "/", 303)
    response.set_cookie(
        COOKIE,
        token.decode(),
        max_age=(rights.expiry - visit.now) // SECOND,
        secure="https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto")),
        httponly=True,
    )
    return response


async def sign_out(visit: Visit) -> Response:
    response = RedirectResponse("/", 303)
    if visit.is_post:
        response.delete_cookie(COOKIE)
    return response
