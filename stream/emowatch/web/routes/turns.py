"""The route that receives turns."""

import asyncio
from typing import Annotated, Any
from uuid import uuid4

from fastapi import APIRouter, Header, HTTPException, Query, Request, Response
from pydantic_core import to_json

from emowatch.domain.turns import Turn
from emowatch.errors import InvalidRecordError
from emowatch.ingest.sources import UnknownSourceError
from emowatch.ingest.validation import PartialRecordError, accept_record
from emowatch.web.responses import QueuedResponse, ScoredResponse
from emowatch.web.routes.dependencies import ServiceDependency

router = APIRouter(tags=["turns"])


def _build_request_body_schema() -> dict[str, Any]:
    turn_schema = Turn.model_json_schema()
    turn_schema.pop("$defs", None)
    turn_schema["properties"]["state"] = {"type": ["object", "null"]}
    schema = {"oneOf": [turn_schema, {"type": "array", "items": turn_schema}]}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


@router.post(
    "/turns",
    operation_id="send_turns_v1_turns_post",
    response_model=ScoredResponse,
    responses={202: {"model": QueuedResponse}},
    openapi_extra=_build_request_body_schema(),
)
async def send_turns(
    request: Request,
    service: ServiceDependency,
    source_name: Annotated[
        str, Query(alias="format", description="An input format, or the name of a source.")
    ] = "native",
    idempotency_key: Annotated[
        str | None, Header(max_length=200, description="Makes a retry safe for turns with no turn_id.")
    ] = None,
) -> Response:
    """Accept one turn or a list of turns.

    In embedded mode, the response holds their events. With Kafka, the status is 202 once the broker has
    acknowledged them.
    """
    service.access_policy.authenticate_producer(request)
    try:
        source = service.sources[source_name]
    except UnknownSourceError as error:
        raise HTTPException(400, f"format {error}") from None
    received_time, turn_sink = service.clock(), service.turn_sink
    body = await request.body()
    validation_error = None
    try:
        records = await asyncio.to_thread(
            accept_record,
            body,
            received_time=received_time,
            source=source,
            record_id=idempotency_key or (uuid4().hex if turn_sink.requires_record_id else None),
            origin={"timestamp": received_time},
            headers={name.decode("latin-1"): value for name, value in request.headers.raw},
            redaction_enabled=service.settings.redact,
        )
    except InvalidRecordError as error:
        service.metrics.dead_letters.labels("intake").inc()
        if not isinstance(error, PartialRecordError):
            raise HTTPException(400, str(error)) from None
        records, validation_error = error.records, str(error)
    status_code, response_body = await turn_sink.submit(records)
    if validation_error:
        status_code, response_body["detail"] = 400, validation_error
    return Response(to_json(response_body), status_code, media_type="application/json")
