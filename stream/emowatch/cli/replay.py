"""The `emowatch replay` command, which publishes files or dead-lettered records to Kafka."""

from pathlib import Path
from typing import Annotated

import typer

from emowatch.cli.worker import Kafka
from emowatch.console import options
from emowatch.console.error_handling import exit_with_error, load_settings, print_warning


def replay_records(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILE...", help=options.FILES_HELP),
    ] = None,
    kafka: Kafka = None,
    topic: Annotated[
        str | None, typer.Option(help="The destination topic. Default: the first input topic.")
    ] = None,
    source_name: Annotated[
        str | None, typer.Option("--format", help="The input format. Default: the topic's format.")
    ] = None,
    rate: Annotated[float | None, typer.Option(help="Records per second. Default: unlimited.")] = None,
    dead_letters: Annotated[
        bool, typer.Option("--dead-letters", help="Reprocess the dead-lettered records after a fix.")
    ] = False,
    sources: options.SourcesFile = None,
    encoding: options.Encoding = None,
    date_order: options.Dates = None,
) -> None:
    """Publish files to the input topic, or retry dead-lettered records."""
    import asyncio
    import logging

    from aiokafka.errors import KafkaError

    from emowatch.errors import KafkaUnavailableError, RegistryUnavailableError
    from emowatch.kafka.config import KafkaSettingsError
    from emowatch.observability import log_config
    from emowatch.replay.context import ReplayContext
    from emowatch.replay.dead_letters import replay_dead_letters
    from emowatch.replay.files import replay_files

    if bool(files) == dead_letters:
        raise typer.BadParameter("pass either files or --dead-letters")
    if dead_letters and (topic or source_name or rate):
        raise typer.BadParameter("--topic, --format and --rate apply only to files")
    if rate is not None and not rate > 0:
        raise typer.BadParameter(f"--rate should be greater than 0, not {rate}")
    settings = load_settings(kafka=kafka, sources=sources)
    file_options = options.build_file_options(encoding, date_order)
    log_config.configure_logging("%(message)s")
    # Replay reports deleted offsets itself.
    logging.getLogger("aiokafka.consumer.fetcher").setLevel(logging.WARNING)

    async def publish_records() -> int:
        async with ReplayContext(settings, print_warning) as context:
            try:
                await (
                    replay_files(context, files, topic, source_name, rate, file_options)
                    if files
                    else replay_dead_letters(context)
                )
            finally:
                print_warning(f"Published {context.published_count:,} records.")
        return context.error_count

    try:
        error_count = asyncio.run(publish_records())
    except (KafkaSettingsError, KafkaUnavailableError, KafkaError, RegistryUnavailableError) as error:
        exit_with_error(str(error))
    raise typer.Exit(1 if error_count else 0)
