"""Builds the FastAPI application from the routes, static files and exception handlers."""

import mimetypes
from importlib.metadata import version
from pathlib import Path

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from starlette.requests import ClientDisconnect

from emowatch.errors import (
    EngineUnavailableError,
    KafkaUnavailableError,
    RegistryUnavailableError,
    StoreError,
    StoreUnavailableError,
)
from emowatch.web.middleware import SecurityMiddleware
from emowatch.web.routes import alerts, conversations, corrections, health, session, stream, trends, turns
from emowatch.web.routes.dependencies import authenticate_user
from emowatch.web.service import DashboardService

STATIC_DIRECTORY = Path(__file__).with_name("static")

# On Windows, MIME types come from the registry, which may be wrong, and browsers then reject the scripts.
mimetypes.add_type("text/javascript", ".js")


def create_app(service: DashboardService) -> FastAPI:
    """Return the application for `service`. The caller must run `service.run()` on the same event loop."""
    # FastAPI's documentation pages are disabled because they load assets from a CDN.
    app = FastAPI(title="emowatch", version=version("emowatch"), docs_url=None, redoc_url=None)
    app.state.service = service
    app.add_middleware(SecurityMiddleware, access_policy=service.access_policy)

    api_router = APIRouter(prefix="/v1", dependencies=[Depends(HTTPBearer(auto_error=False))])
    for module in (conversations, alerts, corrections, trends, stream):
        api_router.include_router(module.router, dependencies=[Depends(authenticate_user)])
    for module in (turns, session):  # These routes do their own authentication.
        api_router.include_router(module.router)
    app.include_router(api_router)
    app.include_router(health.router)

    app.mount("/static", StaticFiles(directory=STATIC_DIRECTORY))
    app.add_api_route("/", _get_index_page, methods=["GET", "HEAD"], include_in_schema=False)

    for error_type in (
        StoreUnavailableError,
        EngineUnavailableError,
        KafkaUnavailableError,
        RegistryUnavailableError,
    ):
        app.add_exception_handler(error_type, _handle_unavailable_dependency)
    app.add_exception_handler(ClientDisconnect, lambda *_: Response(status_code=400))
    app.add_exception_handler(StoreError, _handle_store_error)
    app.add_exception_handler(RequestValidationError, _handle_validation_error)
    return app


async def _get_index_page() -> FileResponse:
    return FileResponse(STATIC_DIRECTORY / "index.html")


async def _handle_unavailable_dependency(_: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 503, {"Retry-After": "2"})


async def _handle_store_error(_: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 500)


async def _handle_validation_error(_: Request, error: Exception) -> JSONResponse:
    """Return `detail` as one string, like other errors. FastAPI's default handler would echo the input."""
    assert isinstance(error, RequestValidationError)
    messages = (
        f"{'.'.join(map(str, detail['loc'][1:])) or 'the body'}: {detail['msg']}" for detail in error.errors()
    )
    return JSONResponse({"detail": "; ".join(messages)}, 422)
