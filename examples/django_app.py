"""One blocking client serves all threads, and each forked process connects by itself.

tenuto server & tenuto worker approval & gunicorn django_app:app --preload --workers 3 --threads 4
"""

import contextlib
import secrets

from approval import Approval
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpRequest, JsonResponse
from django.urls import path

import tenuto

client = tenuto.connect_sync()


def submit(request: HttpRequest, id: str) -> JsonResponse:
    with contextlib.suppress(tenuto.AlreadyStarted):  # A repeated request is harmless.
        client.start(Approval.run.options(id=id), id)
    return JsonResponse("submitted", safe=False)


def approve(request: HttpRequest, id: str, who: str) -> JsonResponse:
    approval = client.handle(Approval.run.options(id=id))
    try:
        approval.update(Approval.decide.options(id=who), True, who)
    except (tenuto.UpdateError, tenuto.NotFound) as error:
        return JsonResponse({"detail": str(error)}, status=409)
    return JsonResponse(approval.result(), safe=False)


urlpatterns = [path("expenses/<id>", submit), path("expenses/<id>/approve/<who>", approve)]
settings.configure(
    ROOT_URLCONF=__name__, SECRET_KEY=secrets.token_hex(), ALLOWED_HOSTS=["127.0.0.1", "localhost"]
)
app = get_wsgi_application()
