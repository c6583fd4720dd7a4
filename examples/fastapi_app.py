"""Each uvicorn process has its own client of one server.

tenuto server & tenuto worker approval & uvicorn fastapi_app:app --workers 3
"""

import contextlib
from collections.abc import AsyncIterator

from approval import Approval
from fastapi import FastAPI, HTTPException

import tenuto


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with tenuto.connect() as app.state.client:
        yield


app = FastAPI(lifespan=lifespan)


@app.post("/expenses/{id}")
async def submit(id: str) -> str:
    with contextlib.suppress(tenuto.AlreadyStarted):  # A repeated request is harmless.
        await app.state.client.start(Approval.run.options(id=id), id)
    return "submitted"


@app.post("/expenses/{id}/approve/{who}")
async def approve(id: str, who: str) -> str:
    client: tenuto.Client = app.state.client
    approval = client.handle(Approval.run.options(id=id))
    try:
        await approval.update(Approval.decide.options(id=who), True, who)
    except (tenuto.UpdateError, tenuto.NotFound) as error:
        raise HTTPException(409, str(error)) from None
    return await approval.result()
