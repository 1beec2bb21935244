"""Metrics and health check routes. They expose no transcript and require no authentication."""

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from emowatch.web.routes.dependencies import ServiceDependency

router = APIRouter(tags=["probes"])


@router.get("/metrics", response_class=Response, operation_id="metrics_metrics_get")
def get_metrics(service: ServiceDependency) -> Response:
    """Return the metrics in the Prometheus text format."""
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)


@router.get("/healthz", operation_id="healthz_healthz_get")
async def check_liveness() -> dict[str, bool]:
    """Return status 200 while the server handles requests."""
    return {"healthy": True}


@router.get("/readyz", operation_id="readyz_readyz_get")
async def check_readiness(service: ServiceDependency, response: Response) -> dict[str, bool]:
    """Return status 200 once the conversations are loaded, and 503 until then.

    The server stays ready during an outage, so that the dashboard can report the outage.
    """
    is_ready = service.index_updater.is_loaded
    response.status_code = 200 if is_ready else 503
    return {"ready": is_ready}
