"""The worker's lifecycle: wait for the dependencies, run the Faust app, and drain on a signal."""

import asyncio
import logging
import os
import signal
import threading
from contextlib import AsyncExitStack, suppress
from functools import partial

import faust
from faust.app import BootStrategy

from emowatch.config.yaml_file import YamlError
from emowatch.errors import ModelError, StoreError
from emowatch.kafka.admin import KafkaAdmin
from emowatch.kafka.config import Topics, build_client_options
from emowatch.monitor.core import Monitor
from emowatch.observability.metrics import Metrics
from emowatch.settings import Settings
from emowatch.webhooks.kafka_dispatcher import KafkaWebhookDispatcher
from emowatch.worker.agents import IntakeAgent, MonitorAgent
from emowatch.worker.consumer import FAUST_LOGGER, Consumer, NullTableManager, PassthroughSchema
from emowatch.worker.context import WorkerContext
from emowatch.worker.dependency_checks import DependencyChecks, run_periodically
from emowatch.worker.endpoints import serve_endpoints
from emowatch.worker.health import HealthTracker
from emowatch.worker.idle_timeout import IdleTimeoutScanner
from emowatch.worker.retry import retry_until_available

COMMIT_INTERVAL_SECONDS = 1.0
DRAIN_TIMEOUT_SECONDS = 5.0
SHUTDOWN_TIMEOUT_SECONDS = 3.0

log = logging.getLogger(__name__)


class WorkerCrashedError(Exception):
    """The Faust app stopped unexpectedly. Faust has logged the cause."""


class _ConsumerOnlyBootStrategy(BootStrategy):
    enable_kafka_producer = False  # `OrderedProducer` replaces it.


class _FaustApp(faust.App):
    logger = FAUST_LOGGER
    BootStrategy = _ConsumerOnlyBootStrategy

    async def on_first_start(self) -> None:
        """Skip the creation of Faust's table directories, because the working directory may be read-only."""


class Worker:
    """A worker process, configured by `settings`.

    The constructor waits for no server. For an invalid configuration it raises `KafkaSettingsError`,
    `YamlError`, `ModelError` or `StoreError`.
    """

    def __init__(self, settings: Settings) -> None:
        topics, client_options = Topics.from_settings(settings), build_client_options(settings)
        metrics = Metrics(settings.metric_tags, settings.metric_tag_values)
        metrics.initialize_topic_series(topics)
        self._webhook_dispatcher = KafkaWebhookDispatcher(settings, registry=metrics.registry)
        self._context = WorkerContext(
            settings, topics, client_options, Monitor(settings), metrics, HealthTracker(metrics)
        )

    async def run(self, host: str, port: int) -> int:
        """Process records until SIGTERM or SIGINT, and serve the HTTP endpoints on `host`:`port`.

        Return the exit code: 0 after a signal, 2 for a configuration error, and 1 for any other error.

        Raises:
            ListenError: The address cannot be bound.
        """
        context, exit_code = self._context, 0
        async with AsyncExitStack() as exit_stack:
            await exit_stack.enter_async_context(serve_endpoints(host, port, context.metrics, context.health))
            log.info("Serving /metrics, /healthz and /readyz on %s:%d", host, port)
            main_task = asyncio.create_task(self._run_agents(exit_stack))
            for signal_number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(
                    signal_number, lambda: main_task.cancelling() or main_task.cancel()
                )
            try:
                await main_task
            except asyncio.CancelledError:
                log.info("Stopped")
            except (ModelError, StoreError, YamlError) as error:
                log.error("%s", str(error))
                exit_code = 2
            except Exception:
                log.exception("The worker failed. No records were lost, and it is safe to restart")
                exit_code = 1
            _schedule_forced_exit(SHUTDOWN_TIMEOUT_SECONDS, exit_code)
        return exit_code

    async def _run_agents(self, exit_stack: AsyncExitStack) -> None:
        context = self._context
        admin = KafkaAdmin(context.client_options)
        checks = DependencyChecks(context, admin)
        intake_agent, monitor_agent = IntakeAgent(context), MonitorAgent(context)
        idle_scanner = IdleTimeoutScanner(context, admin)
        for component in (admin, intake_agent, monitor_agent, idle_scanner):
            exit_stack.push_async_callback(component.close)

        # Check before joining the group, so that an unready worker takes no partitions from a ready one.
        await asyncio.gather(checks.check_store(), checks.check_model(), checks.check_topics())
        refresh_rules = partial(
            retry_until_available, context.health, "rules", monitor_agent.refresh_model_and_rules
        )
        await refresh_rules()

        app = self._create_faust_app()
        app.consumer = consumer = Consumer(app, context.client_options, context.topics, context.health)
        for agent, topics in (
            (intake_agent, context.topics.inputs),
            (monitor_agent, [context.topics.internal]),
        ):
            # `acks` is off because `OffsetTracker` acknowledges each record individually.
            app.agent(app.topic(*topics, schema=PassthroughSchema(), acks=False), name=agent.name)(agent.run)
            context.health.record_progress(agent.name)
        for job in (
            checks.check_store,
            checks.check_model,
            refresh_rules,
            lambda: checks.check_lag(consumer.current_assignment),
            lambda: idle_scanner.run_scan(consumer.current_assignment),
        ):
            app.task(partial(run_periodically, job), traced=False)
        app.task(partial(self._webhook_dispatcher.run), traced=False)

        try:
            await app.start()
            await app.wait_until_stopped()
        except asyncio.CancelledError:
            exit_stack.push_async_callback(app.stop)
            with suppress(TimeoutError):
                await asyncio.wait_for(
                    consumer.drain_and_commit(grace_seconds=DRAIN_TIMEOUT_SECONDS),
                    DRAIN_TIMEOUT_SECONDS + SHUTDOWN_TIMEOUT_SECONDS,
                )
            raise
        exit_stack.push_async_callback(app.agents.stop)
        raise WorkerCrashedError("Faust has stopped; the cause is logged above")

    def _create_faust_app(self) -> faust.App:
        return _FaustApp(
            self._context.topics.group,
            broker_session_timeout=self._context.settings.session_timeout,
            broker_commit_interval=COMMIT_INTERVAL_SECONDS,
            stream_wait_empty=False,
            # Faust must declare no topics: `KafkaAdmin` creates the ones that emowatch uses.
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
            TableManager=NullTableManager,
        )


def _schedule_forced_exit(delay_seconds: float, exit_code: int) -> None:
    """Exit with `exit_code` after `delay_seconds`, so that an unavailable server cannot block shutdown.

    This is safe, because every batch is already committed or cancelled.
    """
    timer = threading.Timer(delay_seconds, os._exit, [exit_code])
    timer.daemon = True
    timer.start()
