"""Routes that list, return and erase conversations."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Query

from emowatch import limits
from emowatch.config.url_templates import build_conversation_url
from emowatch.stores.interfaces import ConversationSnapshot
from emowatch.web import responses
from emowatch.web.conversation_index import StateFilter
from emowatch.web.conversation_view import ConversationView, is_visible
from emowatch.web.routes.dependencies import Limit, Offset, ServiceDependency, TagFilters
from emowatch.web.service import DashboardService

router = APIRouter(tags=["conversations"])

ConversationId = Annotated[str, Path(alias="id", max_length=limits.MAX_ID_CHARACTERS)]


def load_visible_snapshot(
    service: DashboardService, conversation_id: str, max_turns: int
) -> ConversationSnapshot:
    """Return `conversation_id` from `service` with its last `max_turns` turns.

    Raises:
        HTTPException: The conversation is not stored or not visible (status 404).
    """
    snapshot = service.store.load_snapshots([conversation_id], max_turns)[conversation_id]
    if not is_visible(snapshot, service.clock()):
        raise HTTPException(
            404, f"conversation {conversation_id!r} was not found: it may have expired or been erased"
        )
    return snapshot


@router.get("/conversations", operation_id="list_conversations_v1_conversations_get")
async def list_conversations(
    service: ServiceDependency,
    tags: TagFilters,
    query: Annotated[
        str,
        Query(alias="q", max_length=600, description="Words that must all occur in its id, tags or text."),
    ] = "",
    state: Annotated[
        StateFilter | None, Query(description="The default is `open`, or `all` if `q` is set.")
    ] = None,
    emotion: Annotated[str | None, Query(description="The emotion of the last user turn.")] = None,
    alert: Annotated[
        str | None, Query(description="The rule of a new or acknowledged alert, or `*` for any rule.")
    ] = None,
    limit: Limit = 50,
    offset: Offset = 0,
) -> responses.ConversationPage:
    """Return a page of the matching conversations, by the severity of new alerts and then by lowest mood."""
    state = state or ("all" if query.strip() else "open")
    entries = service.index.find_conversations(state, tags, emotion, alert, query)
    return responses.ConversationPage(
        len(entries),
        [entry.summary for entry in entries[offset : offset + limit]],
        service.index.get_totals(),
    )


@router.get("/filters", operation_id="list_filters_v1_filters_get")
async def list_filters(service: ServiceDependency) -> responses.Filters:
    """Return the tag values and rules that are available as filters."""
    return service.index.get_filters()


@router.get("/conversations/{id:any}", operation_id="get_conversation_v1_conversations__id__get")
def get_conversation(
    service: ServiceDependency,
    conversation_id: ConversationId,
    max_turns: Annotated[int, Query(alias="last", ge=1, le=limits.MAX_STORED_TURNS)] = 1000,
) -> responses.Conversation:
    """Return the conversation `id`, with its `last` turns and its alerts."""
    view = ConversationView(conversation_id, load_visible_snapshot(service, conversation_id, max_turns))
    chat_url = build_conversation_url(service.settings.chat_url, conversation_id, view.tags)
    return view.build_conversation(chat_url)


@router.delete(
    "/conversations/{id:any}", status_code=204, operation_id="erase_conversation_v1_conversations__id__delete"
)
async def erase_conversation(service: ServiceDependency, conversation_id: ConversationId) -> None:
    """Erase every copy of the text of conversation `id`.

    Its queued turns are discarded too, so the request is valid for an `id` that is not stored yet.
    """
    await service.eraser.erase_conversation(conversation_id)
