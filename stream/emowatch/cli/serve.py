"""The `emowatch serve` command, which runs the dashboard and the HTTP API."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from emowatch.cli.analyze import Model
from emowatch.cli.worker import Kafka
from emowatch.console.error_handling import (
    exit_on_setup_error,
    exit_with_error,
    load_settings,
    print_warning,
    require_shared_store,
)
from emowatch.console.options import SourcesFile

Host = Annotated[str, typer.Option(help="The listen address. A non-loopback address requires credentials.")]
Port = Annotated[int, typer.Option(min=0, max=65535)]


@contextmanager
def exit_on_server_error() -> Iterator[None]:
    """Configure logging, and exit with status 2 on a setup, access, Kafka or listen error in the block."""
    from emowatch.errors import ListenError
    from emowatch.kafka.config import KafkaSettingsError
    from emowatch.observability import log_config
    from emowatch.web.auth import AccessError

    with exit_on_setup_error():
        log_config.configure_logging()
        try:
            yield
        except (AccessError, KafkaSettingsError, ListenError) as error:
            exit_with_error(str(error))


def serve_dashboard(
    host: Host = "127.0.0.1",
    port: Port = 8000,
    kafka: Kafka = None,
    redis: Annotated[str | None, typer.Option(help="The URL of the workers' Redis.")] = None,
    data_dir: Annotated[
        Path | None, typer.Option(help="The SQLite directory, used if Redis is not set.")
    ] = None,
    sources: SourcesFile = None,
    rules: Annotated[Path | None, typer.Option(help="A YAML file of alert rules, for embedded mode.")] = None,
    webhooks: Annotated[
        Path | None, typer.Option(help="A YAML file of receivers, for embedded mode.")
    ] = None,
    model: Model = None,
) -> None:
    """Serve the dashboard and the HTTP API: with the workers if Kafka is set, and otherwise embedded."""
    from emowatch.web import server
    from emowatch.web.service import DashboardService

    settings = load_settings(
        kafka=kafka,
        redis=redis,
        data_dir=data_dir,
        sources=sources,
        rules=rules,
        webhooks=webhooks,
        model=model,
    )
    require_shared_store(settings)
    with exit_on_server_error():
        service = DashboardService(settings, host)
        listener = server.open_listener(host, port)
        print_warning(f"The dashboard is at {server.get_url(listener)}")
        server.serve_until_signal(service, listener)
