"""The worker's HTTP endpoints: /metrics, /healthz and /readyz."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

from emowatch.errors import ListenError
from emowatch.observability.metrics import Metrics
from emowatch.worker.health import HealthTracker


@asynccontextmanager
async def serve_endpoints(
    host: str, port: int, metrics: Metrics, health: HealthTracker
) -> AsyncIterator[None]:
    """Serve `metrics` and `health` on `host`:`port` for the duration of the block.

    The server shares the agents' event loop, so that a blocked loop also fails the probes.

    Raises:
        ListenError: The address cannot be bound.
    """

    async def handle_liveness(_: web.Request) -> web.Response:
        stalled = health.list_stalled_operations()
        return web.json_response({"healthy": not stalled, "stuck": stalled}, status=503 if stalled else 200)

    async def handle_readiness(_: web.Request) -> web.Response:
        failures = health.get_readiness_failures()
        return web.json_response(
            {"ready": not failures, "waiting": failures}, status=503 if failures else 200
        )

    application = web.Application()
    application.router.add_get("/metrics", make_aiohttp_handler(metrics.registry))
    application.router.add_get("/healthz", handle_liveness)
    application.router.add_get("/readyz", handle_readiness)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise ListenError(host, port, error) from None
        yield
    finally:
        await runner.cleanup()
