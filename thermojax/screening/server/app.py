"""The edge server's HTTP API: frame upload, events, health, metrics and the operator's page."""

import asyncio
import contextlib
import importlib.resources
import ipaddress
import math
import secrets
from collections.abc import AsyncIterator, Sequence
from typing import Annotated, Any

import prometheus_client as prometheus
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from thermojax.errors import UserError
from thermojax.imaging.images import encode_jpeg
from thermojax.screening import wire
from thermojax.screening.labels import render_preview
from thermojax.screening.screener import Screener
from thermojax.screening.server.event_log import EventLog
from thermojax.screening.server.event_writer import EventWriter
from thermojax.screening.server.gateways import Gateway, Meters

AfterId = Annotated[int | None, Query(ge=0, lt=2**63)]

_UPLOAD_TIMEOUT_SECONDS = 10
_FLUSH_TIMEOUT_SECONDS = 5
_RECENT_EVENT_COUNT = 30
_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'",
}


def is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


async def _read_body(request: Request, limit: int) -> bytes:
    too_large = HTTPException(413, f"A frame of this camera has at most {limit} bytes.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_UPLOAD_TIMEOUT_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, "The frame upload is incomplete.") from None
    return bytes(body)


def create_app(screeners: Sequence[Screener], log: EventLog, token: str, preview: bool) -> FastAPI:
    meters = Meters()
    writer = EventWriter(log, meters.count_events)
    gateways = {s.calibration.camera: Gateway(s, writer, meters, preview) for s in screeners}

    async def validate_origin(request: Request, response: Response) -> None:
        """Rejects other origins and, without a token, other host names (DNS rebinding)."""
        response.headers.update(_HEADERS)
        origin = request.headers.get("origin")
        if origin is not None and origin.partition("://")[2] != request.headers.get("host"):
            raise HTTPException(403, "Other web origins may not use this server.")
        if not token and not is_loopback(request.url.hostname):
            raise HTTPException(403, "Without a token, this server answers only to localhost.")

    async def validate_token(request: Request) -> None:
        authorization = request.headers.get("authorization", "").encode()
        if token and not secrets.compare_digest(authorization, f"Bearer {token}".encode()):
            raise HTTPException(401, "This server needs its token.")

    async def get_gateway(camera: str) -> Gateway:
        if camera not in gateways:
            raise HTTPException(404, "This server has no calibration for that camera.")
        return gateways[camera]

    @contextlib.asynccontextmanager
    async def manage_lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        for gateway in gateways.values():
            gateway.close()
        writer.close()

    app = FastAPI(
        openapi_url=None, lifespan=manage_lifespan, dependencies=[Depends(validate_origin)]
    )
    app.add_exception_handler(UserError, lambda _, error: JSONResponse({"detail": str(error)}, 503))
    protected_router = APIRouter(dependencies=[Depends(validate_token)])

    def list_updates(gateway: Gateway, after: int | None) -> dict[str, Any]:
        latest_id = log.latest_id
        is_behind = after is not None and after < latest_id
        events = log.list_events(after or 0, gateway.camera) if is_behind else []
        next_id = events[-1]["id"] if events else latest_id
        return {"events": events, "after": next_id, "fault": gateway.fault}

    @protected_router.post("/frames", status_code=202)
    async def receive_frame(
        request: Request, gateway: Annotated[Gateway, Depends(get_gateway)], after: AfterId = None
    ) -> dict[str, Any]:
        calibration = gateway.screener.calibration
        # A JPEG is smaller than its raw pixels.
        max_jpeg_bytes = (
            3 * math.prod(calibration.visible_shape) if calibration.visible_shape else 4 << 20
        )
        limit = (
            4 + wire.MAX_HEADER_BYTES + 2 * math.prod(calibration.thermal_shape) + max_jpeg_bytes
        )
        try:
            body = await _read_body(request, limit)
            if writer.is_full:
                raise HTTPException(503, f"Screening has stopped. {writer.fault}")
            gateway.submit(wire.decode_message(body))
        except UserError as error:
            gateway.reject_frame(str(error))
            raise HTTPException(400, str(error)) from None
        except HTTPException as error:
            gateway.reject_frame(error.detail)
            raise
        return await run_in_threadpool(list_updates, gateway, after)

    @protected_router.post("/finish")
    def finish_stream(
        gateway: Annotated[Gateway, Depends(get_gateway)], after: AfterId = None
    ) -> dict[str, Any]:
        gateway.advance(finish=True)
        if not writer.flush(_FLUSH_TIMEOUT_SECONDS) and writer.fault:
            raise HTTPException(503, writer.fault)
        return list_updates(gateway, after)

    @protected_router.get("/events")
    def list_events(after: AfterId = None) -> list[dict[str, Any]]:
        return log.list_events(after or 0)

    @protected_router.get("/state")
    def get_state() -> dict[str, Any]:
        fault = writer.fault
        return {
            "cameras": [gateway.get_state() for gateway in gateways.values()],
            "events": log.list_latest_events(_RECENT_EVENT_COUNT),
            "log_fault": fault,
            "unlogged_events": writer.list_buffered_events(_RECENT_EVENT_COUNT) if fault else [],
        }

    @protected_router.get("/preview")
    def get_preview(gateway: Annotated[Gateway, Depends(get_gateway)]) -> Response:
        if (frame := gateway.frame) is None:
            raise HTTPException(
                404, "There is no preview image. The server keeps none without --preview."
            )
        return Response(encode_jpeg(render_preview(frame)), 200, _HEADERS, "image/jpeg")

    @protected_router.get("/metrics")
    def get_metrics() -> Response:
        content = prometheus.generate_latest(meters.registry)
        return Response(content, 200, _HEADERS, prometheus.CONTENT_TYPE_LATEST)

    @app.get("/health")
    def get_health() -> Response:
        is_failing = bool(writer.fault)
        status = {"status": "the event log cannot be written" if is_failing else "ok"}
        return JSONResponse(status, 503 if is_failing else 200, _HEADERS)

    files = importlib.resources.files(__package__)

    @app.get("/")
    def get_page() -> Response:
        return Response((files / "operator.html").read_bytes(), 200, _HEADERS, "text/html")

    @app.get("/operator.js")
    def get_script() -> Response:
        return Response((files / "operator.js").read_bytes(), 200, _HEADERS, "text/javascript")

    app.include_router(protected_router)
    return app
