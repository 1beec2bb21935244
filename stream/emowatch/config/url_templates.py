"""Builds a conversation's URL from a template with {conversation_id} and {tags.NAME} placeholders."""

import re
from collections.abc import Mapping
from typing import Annotated
from urllib.parse import quote

from pydantic import AfterValidator

_PLACEHOLDER = re.compile(r"\{(?:conversation_id|tags\.([^{}]+))\}")


def _validate_url_template(template: str) -> str:
    if template and not re.fullmatch(r"https?://[^\s{}<>|]+", _PLACEHOLDER.sub("x", template)):
        raise ValueError("should be an http(s) URL, with no braces but {conversation_id} or {tags.NAME}")
    return template


UrlTemplate = Annotated[str, AfterValidator(_validate_url_template)]


def build_conversation_url(template: str | None, conversation_id: str, tags: Mapping[str, str]) -> str | None:
    """Return `template` with its placeholders replaced by the URL-encoded `conversation_id` and `tags`.

    The result is None if `template` is empty, or refers to a tag that is missing from `tags`.
    """
    if not template:
        return None
    try:
        return _PLACEHOLDER.sub(
            lambda match: quote(tags[match[1]] if match[1] else conversation_id, safe=""), template
        )
    except KeyError:
        return None
