"""Saves reviews of alerts, and updates the daily counts that depend on them."""

from collections.abc import Sequence

from tenacity import RetryError, retry, retry_if_exception_type, stop_after_attempt

from emowatch.errors import StoreUnavailableError, VersionConflictError
from emowatch.monitor.trend_counts import get_count_keys
from emowatch.stores.interfaces import DailyCounts, DashboardStore
from emowatch.web import responses
from emowatch.web.annotations import Review
from emowatch.web.conversation_index import INDEXED_TURN_COUNT
from emowatch.web.conversation_view import ConversationView, is_visible

MAX_ATTEMPTS = 10


def review_alert(
    store: DashboardStore, conversation_id: str, review: Review, trend_tags: Sequence[str]
) -> responses.Alert | None:
    """Save `review` in `store`, and return the updated alert, or None if `conversation_id` no longer has it.

    `trend_tags` is the setting that selects the counted tags.

    Raises:
        StoreUnavailableError: The store is unavailable, or every attempt had a version conflict.
    """
    try:
        return _save_review(store, conversation_id, review, trend_tags)
    except RetryError as error:
        raise StoreUnavailableError(
            f"the review of alert {review.alert_id} had a version conflict in all {MAX_ATTEMPTS} attempts"
        ) from error


@retry(retry=retry_if_exception_type(VersionConflictError), stop=stop_after_attempt(MAX_ATTEMPTS))
def _save_review(
    store: DashboardStore, conversation_id: str, review: Review, trend_tags: Sequence[str]
) -> responses.Alert | None:
    snapshot = store.load_snapshots([conversation_id], INDEXED_TURN_COUNT)[conversation_id]
    if not is_visible(snapshot, review.time.timestamp()):
        return None
    alerts = ConversationView(conversation_id, snapshot).alerts
    alert = next((alert for alert in alerts if alert.id == review.alert_id), None)
    if alert is None:
        return None
    increments = _compute_increments(alert, review)
    # Count on the alert's day, not the review's, so that the false-alert ratio covers one set of alerts.
    count_keys = get_count_keys(alert.timestamp, alert.tags, trend_tags, alert.language, alert.role)
    counts = [DailyCounts(*key, increments) for key in count_keys]
    store.append_review(conversation_id, snapshot, review.to_json(), counts if increments else [])
    alert.status = review.status
    alert.reviews.append(responses.AlertReview(review.status, review.name, review.note, review.time))
    return alert


def _compute_increments(alert: responses.Alert, review: Review) -> dict[str, int]:
    """Return the amount that `review` of `alert` adds to each trend measure."""
    increments = {}
    if false_delta := (review.status == "false") - (alert.status == "false"):
        increments[f"false:{alert.rule}"] = false_delta
    if review.status != "new" and all(previous.status == "new" for previous in alert.reviews):
        increments[f"acknowledged:{alert.rule}"] = 1
        increments[f"waited:{alert.rule}"] = max(round((review.time - alert.raised).total_seconds()), 0)
    return increments
