"""Routes that create, describe and delete a browser session."""

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import BaseModel

from emowatch.web import responses
from emowatch.web.auth import SESSION_COOKIE, SESSION_LIFETIME_SECONDS
from emowatch.web.routes.dependencies import ProxyUser, ServiceDependency

router = APIRouter(tags=["session"])


class SignIn(BaseModel):
    """A request to sign in with the access token."""

    token: str


@router.get("/session", operation_id="get_session_v1_session_get")
def get_session(request: Request, service: ServiceDependency, proxy_user: ProxyUser) -> responses.Session:
    """Return the data that the dashboard needs at startup.

    `labels` maps each emotion to its mood weight, and `flags` maps each speaker to the model's flags.
    """
    manifest = service.get_display_manifest()
    return responses.Session(
        user=proxy_user,
        can_sign_out=service.access_policy.has_valid_session(request),
        demo=service.demo,
        labels={label.name: label.mood for label in manifest.labels},
        flags={"user": manifest.get_flags("user"), "system": manifest.get_flags("system")},
        retention=service.settings.retention,
    )


@router.post("/session", status_code=204, operation_id="sign_in_v1_session_post")
async def create_session(
    request: Request, response: Response, service: ServiceDependency, body: SignIn
) -> None:
    """Exchange `token` for a session cookie. The status is 401 if the token is incorrect."""
    if not service.access_policy.is_valid_token(body.token.strip()):
        raise HTTPException(401, "the token is incorrect")
    # A proxy may terminate TLS, so the scheme comes from the Origin header.
    is_https = request.headers.get("origin", "").startswith("https:")
    session = service.access_policy.create_session()
    response.set_cookie(
        SESSION_COOKIE, session, SESSION_LIFETIME_SECONDS, secure=is_https, httponly=True, samesite="strict"
    )


@router.delete("/session", status_code=204, operation_id="sign_out_v1_session_delete")
async def delete_session(response: Response) -> None:
    """Delete the session cookie."""
    response.delete_cookie(SESSION_COOKIE)
