"""Ranks the replies of bots and agents by how often an upset user turn follows them. It does no I/O.

The statistics are computed from the indexed transcripts, so there is no second copy to expire or erase.
"""

import re
import sys
from collections.abc import Collection, Iterable
from itertools import pairwise

from emowatch.domain.turns import Role
from emowatch.web import responses
from emowatch.web.conversation_view import ConversationView

_MAX_REPLY_CHARACTERS = 300
_NUMBER_PATTERN = re.compile(r"\d+(?:[.,:]\d+)*")

Exchange = tuple[str, Role | None, str]
"""The normalized text and the role of a reply, and the emotion of the next user turn."""


def extract_exchanges(view: ConversationView) -> tuple[Exchange, ...]:
    """Return an exchange for each system turn in `view` that a scored user turn follows."""
    return tuple(
        (_normalize_reply(reply.text), reply.role, sys.intern(view.get_label(user_turn) or user_turn.emotion))
        for reply, user_turn in pairwise(view.get_current_entries())
        if reply.speaker == "system" and user_turn.emotion and reply.text.strip()
    )


def rank_replies(
    conversations: Iterable[tuple[str, Iterable[Exchange]]],
    upset_emotions: Collection[str],
    limit: int,
    required_role: Role | None,
) -> list[responses.ReplyStatistics]:
    """Return the `limit` replies that one of `upset_emotions` follows most often.

    `conversations` holds pairs of a conversation id and its exchanges. Each role is counted separately, and
    the others are omitted if `required_role` is set.
    """
    statistics_by_reply: dict[tuple[str, Role | None], responses.ReplyStatistics] = {}
    for conversation_id, exchanges in conversations:
        for text, role, emotion in exchanges:
            if required_role not in (None, role):
                continue
            if (reply := statistics_by_reply.get((text, role))) is None:
                reply = responses.ReplyStatistics(text, role, 0, 0, conversation_id)
                statistics_by_reply[text, role] = reply
            reply.answered += 1
            if emotion in upset_emotions:
                reply.upset += 1
                reply.conversation_id = conversation_id
    replies = (reply for reply in statistics_by_reply.values() if reply.upset)
    return sorted(replies, key=lambda reply: (-reply.upset, reply.answered, reply.text))[:limit]


def _normalize_reply(text: str) -> str:
    """Truncate `text` and mask its numbers, so that replies that differ only in numbers are grouped."""
    return sys.intern(_NUMBER_PATTERN.sub("#", " ".join(text[:_MAX_REPLY_CHARACTERS].split())))
