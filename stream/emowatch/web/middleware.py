"""The middleware that checks every request and adds security headers to every response."""

from fastapi import HTTPException, Request
from starlette.datastructures import MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from emowatch import limits
from emowatch.web.auth import AccessPolicy

_SECURITY_HEADERS = {
    # The dashboard never parses a string as markup, and Trusted Types makes the browser enforce that.
    "content-security-policy": (
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'; object-src 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
}


class SecurityMiddleware:
    """Rejects cross-site requests and oversized bodies, and sets the security and caching headers."""

    def __init__(self, app: ASGIApp, access_policy: AccessPolicy) -> None:
        self._app = app
        self._access_policy = access_policy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, received_bytes = Request(scope), 0

        async def receive_within_limit() -> Message:
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            _check_body_size(received_bytes)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                cache_control = "no-store" if scope["path"].startswith("/v1/") else "no-cache"
                MutableHeaders(scope=message).update(_SECURITY_HEADERS | {"cache-control": cache_control})
            await send(message)

        try:
            self._access_policy.check_origin(request)
            _check_body_size(int(request.headers.get("content-length", 0)))
        except HTTPException as error:
            response = JSONResponse({"detail": error.detail}, error.status_code)
            return await response(scope, receive, send_with_headers)
        return await self._app(scope, receive_within_limit, send_with_headers)


def _check_body_size(byte_count: int) -> None:
    if byte_count > limits.MAX_RECORD_BYTES:
        raise HTTPException(
            413, f"the body has at least {byte_count:,} bytes, over the limit of {limits.MAX_RECORD_BYTES:,}"
        )
