"""Classifies tag names by whether their values may identify a customer."""

import re
from functools import lru_cache

# A tag whose name has one of these suffixes identifies a customer or a chat, or holds free text.
_PERSONAL_TAG = re.compile(
    r"((^|[^a-z])(id|ip|to|from|ref|no|tel|zip|dob)|uu?id|name|nick|login|handle|token"
    r"|mail|phone|mobile|msisdn|number|address|postcode|url"
    r"|subject|title|note|text|comment|summary|description|query|question|feedback|review"
    r"|(user|customer|client|visitor|caller|contact|sender|account|session|order|ticket|message)(id)?"
    r"|(chat|conversation|thread|trace|request|device|member)id)s?$"
)
# A tag whose whole name matches this identifies one of the operator's own resources, and is not personal.
_OPERATOR_TAG = re.compile(
    r"((agent|assistant|bot|brand|channel|flow|group|inbox|model|product|queue|service|team)[^a-z])+(name|id)s?"
)


@lru_cache(maxsize=1024)
def is_personal_tag(tag: str) -> bool:
    """Return whether the name `tag` suggests values that identify a customer or contain free text."""
    normalized_name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", tag).lower()
    return not _OPERATOR_TAG.fullmatch(normalized_name) and bool(_PERSONAL_TAG.search(normalized_name))
