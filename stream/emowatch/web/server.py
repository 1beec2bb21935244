"""Runs the HTTP server and the dashboard service on one event loop."""

import asyncio
import signal
import socket
from collections.abc import Callable, Coroutine

import uvicorn

from emowatch.errors import ListenError
from emowatch.web.app import create_app
from emowatch.web.service import DashboardService

BackgroundJob = Callable[[], Coroutine[None, None, None]]


def open_listener(host: str, port: int) -> socket.socket:
    """Return a socket that listens on `host` and `port`. Raises `ListenError` if it cannot be bound."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise ListenError(host, port, error) from None


def get_url(listener: socket.socket) -> str:
    """Return the base URL of the server that uses `listener`."""
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve_until_signal(
    service: DashboardService, listener: socket.socket, *background_jobs: BackgroundJob
) -> None:
    """Serve on `listener` and run `background_jobs` until SIGINT or SIGTERM, and then close the store.

    An exception in `service` or in a job stops the server and propagates, so stale data is not served.
    """
    server = create_http_server(service)
    # uvicorn re-raises the signal after shutdown, and the default handler would then skip the cleanup.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: setattr(server, "should_exit", True))
    try:
        asyncio.run(run_server(server, service, listener, *background_jobs))
    except ExceptionGroup as group:
        cause: Exception = group
        while isinstance(cause, ExceptionGroup):
            cause = cause.exceptions[0]
        raise cause from None
    finally:
        service.store.close()


def create_http_server(service: DashboardService) -> uvicorn.Server:
    """Return a configured uvicorn server for `service`, without starting it."""
    return uvicorn.Server(
        uvicorn.Config(
            create_app(service),
            lifespan="off",
            log_config=None,
            access_log=False,  # A URL may contain a search query or a token.
            proxy_headers=False,  # The trusted-proxy check needs the real peer address.
            server_header=False,
            timeout_keep_alive=75,  # This exceeds the usual keep-alive timeouts of proxies.
            timeout_graceful_shutdown=5,
        )
    )


async def run_server(
    server: uvicorn.Server,
    service: DashboardService,
    listener: socket.socket,
    *background_jobs: BackgroundJob,
) -> None:
    """Run `server` on `listener` until it exits, with `service` and `background_jobs` as concurrent tasks."""
    # With Nagle's algorithm, small responses would wait 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    async with asyncio.TaskGroup() as task_group:
        tasks = [task_group.create_task(job()) for job in (service.run, *background_jobs)]
        await server.serve([listener])
        for task in tasks:
            task.cancel()
