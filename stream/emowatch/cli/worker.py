"""The `emowatch worker` command, which scores conversations from Kafka."""

from pathlib import Path
from typing import Annotated

import typer

from emowatch.cli.analyze import Model
from emowatch.console import options
from emowatch.console.error_handling import (
    exit_on_setup_error,
    exit_with_error,
    load_settings,
    require_shared_store,
)

Kafka = Annotated[str | None, typer.Option(help="Bootstrap servers, separated by commas.")]


def run_worker(
    kafka: Kafka = None,
    redis: Annotated[str | None, typer.Option(help="The URL of the Redis that all workers share.")] = None,
    triton: Annotated[
        str | None, typer.Option(help="Triton's host:port. Default: in-process inference.")
    ] = None,
    topics: Annotated[str | None, typer.Option(help="Input topics, each as topic or topic=format.")] = None,
    sources: options.SourcesFile = None,
    rules: Annotated[Path | None, typer.Option(help="A YAML file of alert rules.")] = None,
    webhooks: Annotated[Path | None, typer.Option(help="A YAML file of alert receivers.")] = None,
    model: Model = None,
    host: Annotated[
        str, typer.Option(help="The listen address of /metrics, /healthz and /readyz.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 6066,
) -> None:
    """Score conversations from Kafka. Run several workers to scale horizontally."""
    import asyncio

    from emowatch.errors import ListenError
    from emowatch.kafka.config import KafkaSettingsError
    from emowatch.observability import log_config
    from emowatch.worker.app import Worker

    settings = load_settings(
        kafka=kafka,
        redis=redis,
        triton=triton,
        topics=topics,
        sources=sources,
        rules=rules,
        webhooks=webhooks,
        model=model,
    )
    require_shared_store(settings)
    with exit_on_setup_error():
        log_config.configure_logging()
        try:
            exit_status = asyncio.run(Worker(settings).run(host, port))
        except (KafkaSettingsError, ListenError) as error:
            exit_with_error(str(error))
    raise typer.Exit(exit_status)
