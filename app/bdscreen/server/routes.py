"""The server's routes."""

import asyncio
import hmac
from dataclasses import dataclass
from time import perf_counter
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Query, Request, Response, Security
from fastapi.responses import JSONResponse, PlainTextResponse, RedirectResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST

from bdscreen.images.in_memory import InMemory
from bdscreen.model.file import OUTPUTS, ModelFile
from bdscreen.outputs.rows import Prediction, scored_row
from bdscreen.server import schema, uploads
from bdscreen.server.metrics import Metrics
from bdscreen.server.workers import Workers

RETRY_SECONDS = 1


@dataclass(frozen=True)
class Limits:
    """The longest request, and the number of images in hand at which requests are turned away."""

    upload_bytes: int
    queue: int


def application(model: ModelFile, threshold: float, refer: list[str], limits: Limits, token: str | None) -> FastAPI:
    """Return the ASGI application for a model. With a `token`, /predict and /metrics require it."""
    metrics = Metrics(model, threshold)

    def screen(images: list[InMemory]) -> list[Prediction]:
        rows: list[Prediction] = []
        for image, outputs in model.screen(images, OUTPUTS):
            rows.append(scored_row(image, outputs, model.metadata, threshold, refer))
            metrics.count_image(rows[-1], outputs)
        return rows

    workers = Workers(screen, model.batch_size)
    bearer = HTTPBearer(auto_error=False)
    # The page's scripts come from the package, as a production network seldom reaches the internet.
    app = FastAPIOffline(
        title="bdscreen",
        version=model.metadata.model_id,
        description="Classifies images, and flags those that belong to none of the model's classes.",
        redoc_url=None,
    )
    secured = [Security(bearer)] if token else []

    async def refuse_early(request: Request, refusal: Any) -> Response:
        return uploads.EarlyRefusal({"detail": refusal.detail}, refusal.status_code, refusal.headers)

    for status in (401, 413, 503):
        app.add_exception_handler(status, refuse_early)

    async def require_token(request: Request) -> None:
        if token is None:
            return
        given = await bearer(request)
        if not (given and hmac.compare_digest(given.credentials.encode(), token.encode())):
            reason = "Give the server's token in the header `Authorization: Bearer TOKEN`."
            raise HTTPException(401, reason, {"WWW-Authenticate": "Bearer"})

    async def rows_for(request: Request) -> list[Prediction]:
        await require_token(request)
        if workers.in_hand >= limits.queue:
            raise HTTPException(503, "The queue is full. Try again shortly.", {"Retry-After": str(RETRY_SECONDS)})
        # A request has its place before its body is read, so that the queue bounds the memory.
        with workers.holding(1):
            images = await uploads.images_of(request, limits.upload_bytes)
            with workers.holding(len(images) - 1):
                return await workers.results(images)

    @app.post(
        "/predict", dependencies=secured, responses=schema.answers(limits.upload_bytes), openapi_extra=schema.UPLOAD
    )
    async def predict(
        request: Request, scores: Annotated[bool, Query(description="Add every class's score.")] = False
    ) -> Response:
        """Classify one image, sent as the body, or several, sent as the files of a form.

        An image that cannot be read gets a row whose `status` is `error`, and the others get their results.
        """
        began, status = perf_counter(), 500
        try:
            rows = await rows_for(request)
            status = 200
        except HTTPException as refusal:
            status = refusal.status_code
            raise
        finally:
            metrics.count_request(status, perf_counter() - began)
        return JSONResponse({"predictions": [_record(row, scores) for row in rows]})

    @app.head("/health", include_in_schema=False)
    @app.get("/health")
    async def health() -> schema.Health:
        """Answer as long as the server runs, however full its queue is. It needs no token."""
        return schema.Health(status="ok", model=model.metadata.model_id)

    @app.get("/metrics", dependencies=secured, response_class=PlainTextResponse, name="metrics")
    async def prometheus_metrics(request: Request) -> Response:
        """Give counts, times and drift in Prometheus's text format."""
        await require_token(request)
        return Response(await asyncio.to_thread(metrics.text, workers.in_hand), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return RedirectResponse("docs")

    return app


def _record(row: Prediction, scores: bool) -> dict[str, Any]:
    return {name: value for name, value in vars(row).items() if scores or name != "scores"}
