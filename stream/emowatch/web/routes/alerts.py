"""Routes that list and review alerts."""

import asyncio
from typing import Annotated, get_args

from fastapi import APIRouter, HTTPException, Path, Query
from pydantic import BaseModel, StringConstraints

from emowatch.domain.events import Severity
from emowatch.web import responses
from emowatch.web.annotations import Review, ReviewStatus
from emowatch.web.conversation_view import to_utc_datetime
from emowatch.web.reviews import review_alert
from emowatch.web.routes.dependencies import (
    Limit,
    Offset,
    ProxyUser,
    ReviewerName,
    ServiceDependency,
    TagFilters,
    resolve_reviewer_name,
)

router = APIRouter(tags=["alerts"])

AlertId = Annotated[str, Path(alias="id")]

_NOT_FOUND_MESSAGE = "alert {!r} was not found: its conversation may have expired or been erased"


class NewReview(BaseModel):
    """A request to set an alert's status. `name` is required unless a trusted proxy identifies the user."""

    status: ReviewStatus
    name: ReviewerName = ""
    note: Annotated[str, StringConstraints(strip_whitespace=True, max_length=2000)] = ""


@router.get("/alerts", operation_id="list_alerts_v1_alerts_get")
async def list_alerts(
    service: ServiceDependency,
    tags: TagFilters,
    status: Annotated[list[ReviewStatus] | None, Query(description="It may be repeated.")] = None,
    rule: str | None = None,
    severity: Severity | None = None,
    limit: Limit = 50,
    offset: Offset = 0,
) -> responses.AlertPage:
    """Return a page of the alerts that match `tag`, `status`, `rule` and `severity`.

    They are ordered by status, then by severity if they are new or acknowledged, then latest first.
    """
    alerts = service.index.find_alerts(status or get_args(ReviewStatus), tags, rule, severity)
    return responses.AlertPage(
        len(alerts), list(alerts[offset : offset + limit]), service.index.count_alerts_by_status()
    )


@router.get("/alerts/{id}", operation_id="get_alert_v1_alerts__id__get")
async def get_alert(service: ServiceDependency, alert_id: AlertId) -> responses.Alert:
    """Return the alert whose `firing` event has this `id`.

    If it is not found, the status is 404, or 503 while the server's data is stale.
    """
    await service.index_updater.sync_index()  # The alert's webhook may arrive before the index has the alert.
    if alert := service.index.alerts.get(alert_id):
        return alert
    if stale_reason := service.index_updater.get_stale_reason():
        raise HTTPException(503, stale_reason)
    raise HTTPException(404, _NOT_FOUND_MESSAGE.format(alert_id))


@router.post("/alerts/{id}/reviews", operation_id="review_v1_alerts__id__reviews_post")
async def create_review(
    service: ServiceDependency, proxy_user: ProxyUser, alert_id: AlertId, body: NewReview
) -> responses.Alert:
    """Set the status of the alert `id`, and return the alert. Earlier reviews stay in its history."""
    reviewer_name = resolve_reviewer_name(proxy_user, body.name)
    conversation_id = (await get_alert(service, alert_id)).conversation_id
    now = to_utc_datetime(service.clock())
    review = Review(alert_id=alert_id, status=body.status, name=reviewer_name, note=body.note, time=now)
    alert = await asyncio.to_thread(
        review_alert, service.store, conversation_id, review, service.settings.trend_tags
    )
    await service.index_updater.sync_index()
    if alert is None:
        raise HTTPException(404, _NOT_FOUND_MESSAGE.format(alert_id))
    return alert
