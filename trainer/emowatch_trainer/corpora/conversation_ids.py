"""Derives the conversation id of a labelled dialogue, and hashes ids that contain personal data."""

import hashlib
import re

from emowatch.redact import redact_field
from emowatch.text import escape_control_characters
from emowatch_trainer.corpora.schema import PICKED_TAG, Dialogue

CONVERSATION_TAG = "conversation"
"""The original conversation id of a sampled turn. One conversation can be exported as several dialogues."""

_HASHED_ID = re.compile(r"hidden-[0-9a-f]{16}")


def compute_digest(text: str) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 hash of `text`."""
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def sanitize_conversation_id(conversation_id: str) -> str:
    """Return `conversation_id` as a sheet shows it: escaped, or hashed if it contains personal data.

    Some channels identify a conversation by the customer's phone number or e-mail address.
    """
    if _HASHED_ID.fullmatch(conversation_id):  # A digest's digits can match the phone number pattern.
        return conversation_id
    if redact_field("conversation_id", conversation_id) != conversation_id:
        return f"hidden-{compute_digest(conversation_id)}"
    return escape_control_characters(conversation_id).strip()


def get_conversation_id(dialogue: Dialogue) -> str:
    """Return the sanitized id of the conversation that `dialogue` is part of.

    The id is equal in a sheet, in a corrections file, and in the export from which they were made.
    """
    tagged_ids = (turn.tags.get(CONVERSATION_TAG) for turn in dialogue if PICKED_TAG in turn.tags)
    return sanitize_conversation_id(next(filter(None, tagged_ids), dialogue[0].conversation_id))
