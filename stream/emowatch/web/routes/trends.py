"""Routes for trends and reply statistics."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response

from emowatch import limits
from emowatch.domain.turns import Role
from emowatch.web import reply_statistics, responses, trends
from emowatch.web.conversation_view import to_utc_datetime
from emowatch.web.routes.dependencies import Limit, ServiceDependency, TagFilters

router = APIRouter(tags=["trends"])

PeriodDays = Annotated[
    int,
    Query(
        alias="days",
        ge=1,
        le=limits.TREND_RETENTION_DAYS,
        description="The length of a period, in UTC days. The current period includes today.",
    ),
]
GroupByTag = Annotated[
    str, Query(alias="by", description="What to group the statistics by: a tag, `language` or `role`.")
]


@router.get("/trends", operation_id="get_trends_v1_trends_get")
def get_trends(
    service: ServiceDependency,
    period_days: PeriodDays = 7,
    tag: GroupByTag = "",
    value: Annotated[
        str | None, Query(description="Restricts all fields except `by_value` to this value of the tag.")
    ] = None,
) -> responses.Trends:
    """Compare the last `days` days with the preceding period of the same length."""
    if value is not None and not tag:
        raise HTTPException(400, f"value={value!r} requires the parameter `by`, the name of its tag")
    store, days = service.store, trends.get_comparison_days(service.clock(), period_days)
    tag_value_counts = store.load_daily_counts(days, tag) if tag else []
    if value is None:
        counts = store.load_daily_counts(days, "")
    else:
        counts = [row for row in tag_value_counts if row.value == value]
    return trends.build_trends(days, counts, tag_value_counts, store.list_counted_tags(days))


@router.get("/trends.csv", response_class=Response, operation_id="export_trends_v1_trends_csv_get")
def export_trends(service: ServiceDependency, period_days: PeriodDays = 7, tag: GroupByTag = "") -> Response:
    """Return both periods as CSV, with one row per day, or per day and value of the tag `by`."""
    counts = service.store.load_daily_counts(trends.get_comparison_days(service.clock(), period_days), tag)
    labels = [label.name for label in service.get_display_manifest().labels]
    headers = {"Content-Disposition": 'attachment; filename="trends.csv"'}
    # Excel detects UTF-8 only if the file has a byte-order mark.
    content = trends.format_csv(counts, labels).encode("utf-8-sig")
    return Response(content, media_type="text/csv", headers=headers)


@router.get("/replies", operation_id="list_upsetting_replies_v1_replies_get")
async def list_upsetting_replies(
    service: ServiceDependency,
    tags: TagFilters,
    limit: Limit = 10,
    role: Annotated[Role | None, Query(description="Restricts the replies to this role.")] = None,
) -> list[responses.ReplyStatistics]:
    """Return the `limit` replies that most often precede an upset turn, within the retention period."""
    entries = service.index.find_conversations("all", tags)
    # Older conversations are retained only if they have an alert, so they would bias the ratios upwards.
    cutoff_time = to_utc_datetime(service.clock() - service.settings.retention)
    conversations = (
        (entry.summary.conversation_id, entry.exchanges)
        for entry in entries
        if entry.summary.updated > cutoff_time
    )
    return await asyncio.to_thread(
        lambda: reply_statistics.rank_replies(
            conversations, service.get_display_manifest().strongly_negative_emotions, limit, role
        )
    )
