"""Creates and runs the components that the HTTP routes use."""

import asyncio
import time
from collections.abc import Callable
from functools import cached_property

from emowatch.errors import EngineUnavailableError
from emowatch.ingest.sources import SourceRegistry
from emowatch.model.engine import InferenceEngine
from emowatch.model.factory import open_engine
from emowatch.model.manifest import Manifest, get_default_model_directory
from emowatch.monitor.core import Monitor
from emowatch.observability.metrics import Metrics
from emowatch.settings import Settings
from emowatch.stores import open_store
from emowatch.web import responses
from emowatch.web.auth import AccessPolicy
from emowatch.web.conversation_view import to_utc_datetime
from emowatch.web.embedded_scorer import EmbeddedScorer
from emowatch.web.erasure import ConversationEraser
from emowatch.web.index_updater import IndexUpdater
from emowatch.web.kafka_forwarder import KafkaForwarder
from emowatch.web.sse import SseBroadcaster
from emowatch.web.turn_sink import TurnSink
from emowatch.webhooks.store_dispatcher import StoreWebhookDispatcher

STATUS_INTERVAL_SECONDS = 2.0


class DashboardService:
    """The server's components. Turns go to Kafka if it is configured, and are otherwise scored in-process."""

    def __init__(
        self,
        settings: Settings,
        host: str = "127.0.0.1",
        *,
        engine: InferenceEngine | None = None,
        clock: Callable[[], float] = time.time,
        demo: bool = False,
    ) -> None:
        """Create the components for a server that listens on `host`.

        `engine` overrides the configured engine in embedded mode, `clock` returns the Unix time, and `demo`
        makes the dashboard show its demo notice. Invalid `settings` raise; unavailable servers do not.
        """
        self.settings = settings
        self.clock = clock
        self.demo = demo
        self.access_policy = AccessPolicy(settings, host, clock)
        self.sources = SourceRegistry(settings)
        self.metrics = Metrics(settings.metric_tags, settings.metric_tag_values, clock)
        self.store = open_store(settings, durable=True)
        self.broadcaster = SseBroadcaster()
        self.index_updater = IndexUpdater(self.store, self.broadcaster, clock)
        self.index = self.index_updater.index
        self.eraser = ConversationEraser(settings, self.store, clock, self.index_updater.sync_index)
        self.turn_sink: TurnSink
        if settings.kafka:
            self.turn_sink = KafkaForwarder(settings)
            self.metrics.unregister_last_input_gauge()
            self._engine = open_engine(settings) if settings.triton else None
            self._webhook_dispatcher = None  # The workers deliver the webhooks.
        else:
            monitor = Monitor(settings, store=self.store, engine=engine, clock=clock)
            self.turn_sink = EmbeddedScorer(
                monitor, self.store, self.metrics, clock, self.index_updater.sync_index
            )
            self._engine = monitor.engine
            self._webhook_dispatcher = StoreWebhookDispatcher(settings, self.store, self.metrics.registry)
        if not settings.triton:
            self.get_manifest()  # An invalid model directory must fail at startup, not at the first request.

    async def run(self) -> None:
        """Run the components and broadcast the status, until cancelled or until a component fails."""
        async with asyncio.TaskGroup() as task_group:
            for component in (self.index_updater, self.turn_sink, self._webhook_dispatcher, self.eraser):
                if component:
                    task_group.create_task(component.run())
            while True:
                await asyncio.sleep(STATUS_INTERVAL_SECONDS)
                self.broadcaster.broadcast("status", self.get_status())

    def get_status(self) -> responses.Status:
        """Return the server's time, the reasons why its data may be stale, and the new alert count."""
        last_turn_time = self.index_updater.last_turn_time
        stale_reasons = (self.index_updater.get_stale_reason(), self.turn_sink.get_stale_reason())
        return responses.Status(
            time=to_utc_datetime(self.clock()),
            stale=[reason for reason in stale_reasons if reason],
            last_turn=to_utc_datetime(last_turn_time) if last_turn_time else None,
            new_alerts=self.index.count_alerts_by_status()["new"],
        )

    def get_manifest(self) -> Manifest:
        """Return the manifest of the model that scores the turns. It may block on a request to Triton.

        Raises:
            EngineUnavailableError: Triton is unavailable and has not returned its manifest yet.
        """
        return self._engine.manifest if self._engine else self._local_manifest

    def get_display_manifest(self) -> Manifest:
        """Return the result of `get_manifest`, or the local model's manifest if Triton is unavailable.

        The fallback keeps the dashboard readable, but may describe another model. Do not use it for writes.
        """
        try:
            return self.get_manifest()
        except EngineUnavailableError:
            return self._local_manifest

    @cached_property
    def _local_manifest(self) -> Manifest:
        return Manifest.load(self.settings.model or get_default_model_directory())
