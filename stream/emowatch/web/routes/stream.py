"""Routes for the live event stream and the server status."""

from typing import Annotated, get_args

from fastapi import APIRouter, Query
from sse_starlette import EventSourceResponse

from emowatch.web import responses
from emowatch.web.routes.dependencies import ServiceDependency
from emowatch.web.sse import EventType

router = APIRouter(tags=["stream"])


@router.get("/stream", response_class=EventSourceResponse, operation_id="stream_v1_stream_get")
async def stream_events(
    service: ServiceDependency,
    event_types: Annotated[
        list[EventType] | None, Query(alias="type", description="It may be repeated.")
    ] = None,
) -> EventSourceResponse:
    """Stream new server-sent events of each `type`, or of all types. No event contains a turn's text."""
    events = service.broadcaster.subscribe(event_types or get_args(EventType), service.get_status)
    return EventSourceResponse(events, send_timeout=30)


@router.get("/status", operation_id="get_status_v1_status_get")
async def get_status(service: ServiceDependency) -> responses.Status:
    """Return the server's time, the reasons why its data may be stale, and the new alert count."""
    return service.get_status()
