"""FastAPI dependencies and parameter types that several routes share."""

from typing import Annotated

from fastapi import Depends, HTTPException, Query, Request
from pydantic import StringConstraints
from starlette.convertors import PathConvertor, register_url_convertor

from emowatch.web.conversation_index import TagPairs
from emowatch.web.service import DashboardService


class _AnyIdConvertor(PathConvertor):
    """Matches any non-empty id, including one with slashes or line breaks."""

    regex = "(?s:.+)"


register_url_convertor("any", _AnyIdConvertor())


async def _get_service(request: Request) -> DashboardService:
    service: DashboardService = request.app.state.service
    return service


ServiceDependency = Annotated[DashboardService, Depends(_get_service)]


async def authenticate_user(request: Request, service: ServiceDependency) -> str | None:
    """Return `AccessPolicy.authenticate_user` of `request`, with the access policy of `service`."""
    return service.access_policy.authenticate_user(request)


async def _parse_tag_filters(
    tag: Annotated[
        list[str] | None, Query(description="A filter, as name=value. It may be repeated.")
    ] = None,
) -> TagPairs:
    pairs = []
    for tag_filter in tag or ():
        name, separator, value = tag_filter.partition("=")
        if not separator:
            raise HTTPException(400, f"tag is {tag_filter!r}; expected name=value")
        pairs.append((name, value))
    return pairs


ProxyUser = Annotated[str | None, Depends(authenticate_user)]
TagFilters = Annotated[TagPairs, Depends(_parse_tag_filters)]
Limit = Annotated[int, Query(ge=1, le=1000)]
Offset = Annotated[int, Query(ge=0)]
ReviewerName = Annotated[str, StringConstraints(strip_whitespace=True, max_length=100)]


def resolve_reviewer_name(proxy_user: str | None, submitted_name: str) -> str:
    """Return `proxy_user` if it is set, else `submitted_name`. Raises `HTTPException` (400) if neither is."""
    if not (proxy_user or submitted_name):
        raise HTTPException(400, "name is missing: set it to the reviewer's name")
    return proxy_user or submitted_name
