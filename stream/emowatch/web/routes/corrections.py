"""Routes that create, list, export and delete corrections of labels and flags."""

import asyncio
from collections.abc import Callable
from typing import Annotated, TypeVar

from fastapi import APIRouter, HTTPException, Path, Response
from pydantic import BaseModel

from emowatch import limits
from emowatch.domain.turns import Id, Speaker
from emowatch.errors import VersionConflictError
from emowatch.model.manifest import Manifest
from emowatch.monitor.state import TranscriptEntry
from emowatch.web import corrections, responses
from emowatch.web.annotations import compute_turn_key
from emowatch.web.conversation_view import to_utc_datetime
from emowatch.web.routes.conversations import load_visible_snapshot
from emowatch.web.routes.dependencies import (
    Limit,
    Offset,
    ProxyUser,
    ReviewerName,
    ServiceDependency,
    resolve_reviewer_name,
)
from emowatch.web.service import DashboardService

T = TypeVar("T")

router = APIRouter(tags=["corrections"])


class NewCorrection(BaseModel):
    """A request to correct a turn. `name` is required unless a trusted proxy identifies the user."""

    conversation_id: Id
    turn_id: Id
    speaker: Speaker = "user"
    label: str | None = None
    flags: list[str] | None = None
    name: ReviewerName = ""


def _validate_correction(body: NewCorrection, manifest: Manifest) -> None:
    """Raise `HTTPException` (400) unless `body` sets only outputs that `manifest` has for its speaker."""
    if body.label is None and body.flags is None:
        raise HTTPException(400, "label and flags are both missing; expected at least one")
    if body.label is not None and body.speaker == "system":
        raise HTTPException(400, f"label is {body.label!r}, but a system turn has no emotion")
    labels = [label.name for label in manifest.labels]
    if body.label not in (None, *labels):
        raise HTTPException(400, f"label is {body.label!r}; expected one of: {', '.join(labels)}")
    model_flags = manifest.get_flags(body.speaker)
    if body.flags is not None and not model_flags:
        raise HTTPException(400, f"flags is set, but the model has no flags for {body.speaker} turns")
    if unknown_flags := [flag for flag in body.flags or () if flag not in model_flags]:
        raise HTTPException(
            400, f"flags has {unknown_flags[0]!r}; a {body.speaker} turn can have: {', '.join(model_flags)}"
        )


async def _run_store_write(service: DashboardService, conversation_id: str, write: Callable[[], T]) -> T:
    """Run `write`, which modifies `conversation_id`, in a thread, and then synchronize the index."""
    try:
        return await asyncio.to_thread(write)
    except VersionConflictError:
        raise HTTPException(404, f"conversation {conversation_id!r} was erased during the request") from None
    finally:
        await service.index_updater.sync_index()


@router.post("/corrections", status_code=201, operation_id="correct_v1_corrections_post")
async def create_correction(
    service: ServiceDependency, proxy_user: ProxyUser, body: NewCorrection
) -> responses.CorrectionRow:
    """Assign `label`, `flags` or both to a turn of `speaker`, replacing any earlier correction.

    `flags` lists all the model flags that the turn has. Only a user turn can have `label`. The status is 400
    if the model has no such label or flag, and 503 until Triton has returned the model's labels.
    """
    conversation_id, reviewer_name = body.conversation_id, resolve_reviewer_name(proxy_user, body.name)

    def save_correction() -> responses.CorrectionRow:
        _validate_correction(body, service.get_manifest())
        snapshot = load_visible_snapshot(service, conversation_id, limits.MAX_STORED_TURNS)
        entries = [TranscriptEntry.from_json(entry) for entry in snapshot.entries]
        indices = {
            entry.turn_id: index for index, entry in enumerate(entries) if entry.speaker == body.speaker
        }
        if body.turn_id not in indices:
            raise HTTPException(
                404,
                f"conversation {conversation_id!r} has no {body.speaker} turn with turn_id {body.turn_id!r}",
            )
        flags = None if body.flags is None else sorted(set(body.flags))
        correction = corrections.build_correction(
            entries, indices[body.turn_id], body.label, flags, reviewer_name, to_utc_datetime(service.clock())
        )
        service.store.set_correction(
            conversation_id, snapshot, compute_turn_key(correction.turn), correction.to_json()
        )
        return corrections.build_row(conversation_id, correction)

    return await _run_store_write(service, conversation_id, save_correction)


@router.get("/corrections", operation_id="list_corrections_v1_corrections_get")
def list_corrections(
    service: ServiceDependency, limit: Limit = 50, offset: Offset = 0
) -> responses.CorrectionPage:
    """Return a page of the corrections, latest first."""
    rows = [
        corrections.build_row(conversation_id, correction)
        for conversation_id, stored_corrections in corrections.load_corrections(service.store)
        for correction in stored_corrections
    ]
    rows.sort(key=lambda row: row.time, reverse=True)
    return responses.CorrectionPage(len(rows), rows[offset : offset + limit])


@router.get(
    "/corrections.jsonl", response_class=Response, operation_id="export_corrections_v1_corrections_jsonl_get"
)
def export_corrections(service: ServiceDependency) -> Response:
    """Return all corrections with their context, in the trainer's corpus format."""
    # The body is buffered: if it were streamed, a store failure would leave a file that looks complete.
    content = "".join(corrections.format_corpus(corrections.load_corrections(service.store)))
    headers = {"Content-Disposition": 'attachment; filename="corrections.jsonl"'}
    return Response(content, media_type="application/jsonl", headers=headers)


@router.delete(
    "/corrections/{id}", status_code=204, operation_id="withdraw_correction_v1_corrections__id__delete"
)
async def withdraw_correction(
    service: ServiceDependency, correction_id: Annotated[str, Path(alias="id")], conversation_id: str
) -> None:
    """Delete the correction `id` of `conversation_id`, and its copy of the context."""

    def delete_correction() -> None:
        snapshot = service.store.load_snapshots([conversation_id], 0)[conversation_id]
        if correction_id not in snapshot.corrections:
            raise HTTPException(404, f"conversation {conversation_id!r} has no correction {correction_id!r}")
        service.store.set_correction(conversation_id, snapshot, correction_id, None)

    await _run_store_write(service, conversation_id, delete_correction)
