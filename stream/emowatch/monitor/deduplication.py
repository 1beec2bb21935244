"""Identifies the records that must not be applied: redelivered ones, and those of erased conversations."""

from collections.abc import Iterable, Mapping
from hashlib import blake2b
from typing import NamedTuple

from emowatch.domain.records import EndRecord, LlmCall, Record, SlotChange
from emowatch.stores.interfaces import LoadedConversation


class KeyedRecord(NamedTuple):
    """A record with its index in the batch and its deduplication key."""

    record_index: int
    record: Record
    key: bytes


def get_record_key(record: Record) -> bytes:
    """Return the deduplication key of `record`, or empty bytes if it has none."""
    if record.kind == "turn":
        return _compute_digest(f"{record.speaker}:{record.turn_id}") if record.turn_id else b""
    if isinstance(record, SlotChange | EndRecord) and record.id:
        return _compute_digest(f"{record.kind}:{record.id}")
    return b""


def get_call_keys(call: LlmCall) -> list[bytes]:
    """Return a key for each index of `call.turns` at which the new turns may start.

    Only the key of the actual start index is stored. A redelivered call is therefore not aligned with a
    later history, and a turn of the call that was rejected is retried.
    """
    if not call.id:
        return []
    return [
        _compute_digest(f"call:{call.id}:{call.ends_with_reply}:{start_index}")
        for start_index in range(len(call.turns) + 1)
    ]


def attach_keys(records: Iterable[Record]) -> list[KeyedRecord]:
    """Return each of `records` with its index and its deduplication key."""
    return [KeyedRecord(index, record, get_record_key(record)) for index, record in enumerate(records)]


def collect_keys(records: Iterable[KeyedRecord]) -> dict[str, list[bytes]]:
    """Return the keys to look up in the store for `records`, with an entry for every conversation id."""
    keys_by_conversation: dict[str, list[bytes]] = {}
    for _, record, key in records:
        keys = keys_by_conversation.setdefault(record.conversation_id, [])
        if key:
            keys.append(key)
        elif record.kind == "call":
            keys += [*get_call_keys(record), *filter(None, map(get_record_key, record.turns))]
    return keys_by_conversation


def drop_erased_records(
    records: list[KeyedRecord], conversations: Mapping[str, LoadedConversation]
) -> list[KeyedRecord]:
    """Return `records` without those received or written before their entry in `conversations` was erased."""
    if not any(conversation.erasure_time for conversation in conversations.values()):
        return records
    return [
        keyed_record
        for keyed_record in records
        if not _predates(keyed_record.record, conversations[keyed_record.record.conversation_id].erasure_time)
    ]


def _predates(record: Record, erasure_time: float) -> bool:
    if record.kind == "silence":
        return False
    if record.kind == "turn":
        return min(record.received_time, record.timestamp.timestamp()) <= erasure_time
    return record.received_time <= erasure_time


def _compute_digest(identifier: str) -> bytes:
    return blake2b(identifier.encode(), digest_size=12).digest()
