"""Scores the sample conversations with the real model, as live traffic and as two weeks of history."""

import asyncio
import itertools
import random
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from emowatch.domain.turns import Turn
from emowatch.ingest.validation import accept_turn
from emowatch.monitor.core import Monitor
from emowatch.stores.interfaces import SECONDS_PER_DAY
from emowatch.web.annotations import Review, ReviewStatus
from emowatch.web.conversation_view import to_utc_datetime
from emowatch.web.embedded_scorer import EmbeddedScorer
from emowatch.web.reviews import review_alert
from emowatch.web.service import DashboardService

SAMPLES_PATH = Path(__file__).with_name("conversations.toml")
CONCURRENT_CONVERSATIONS = 14
HISTORY_DAYS = 14
REVIEWER_NAME = "Demo"


def _iter_sample_turns(sample: dict[str, Any], conversation_id: str, tags: dict[str, str]) -> Iterator[Turn]:
    for turn in sample["turns"]:
        speaker = next(name for name in ("user", "bot", "agent") if name in turn)
        fields = {"speaker": speaker, "text": turn[speaker], "state": turn.get("slots"), "tags": tags}
        yield Turn.model_validate({"conversation_id": conversation_id} | fields)


class TrafficSimulator:
    """Submits the sample conversations to a `DashboardService` that runs in embedded mode."""

    def __init__(self, service: DashboardService) -> None:
        assert isinstance(service.turn_sink, EmbeddedScorer)
        self._service = service
        self._scorer = service.turn_sink
        self._samples = tomllib.loads(SAMPLES_PATH.read_text(encoding="utf-8"))["conversation"]
        self._random = random.Random(0)
        self._live_numbers = itertools.count(4100)
        self._history_numbers = itertools.count(4099, -1)
        self._sample_cycle = itertools.cycle(self._samples)

    async def simulate_live_traffic(self) -> None:
        """Simulate `CONCURRENT_CONVERSATIONS` live conversations until the task is cancelled."""
        async with asyncio.TaskGroup() as tasks:
            for _ in range(CONCURRENT_CONVERSATIONS):
                tasks.create_task(self._simulate_conversations())

    async def backfill_history(self) -> None:
        """Store simulated conversations for each previous day within `HISTORY_DAYS`."""
        for days_ago in range(1, HISTORY_DAYS):
            await asyncio.to_thread(self._backfill_day, self._service.clock() - days_ago * SECONDS_PER_DAY)

    def _build_conversation(self, sample: dict[str, Any], conversation_number: int) -> list[Turn]:
        tags = {"queue": sample["queue"], "channel": ("web", "app", "whatsapp")[conversation_number % 3]}
        return list(_iter_sample_turns(sample, f"chat-{conversation_number}", tags))

    async def _simulate_conversations(self) -> None:
        for iteration in itertools.count():
            turns = self._build_conversation(next(self._sample_cycle), next(self._live_numbers))
            # The first conversation starts with backdated turns, so that the dashboard has data immediately.
            backdated_count = 0 if iteration else len(turns) - self._random.randint(1, 3)
            for turn_index, turn in enumerate(turns):
                if turn_index >= backdated_count:
                    await asyncio.sleep(self._random.uniform(*(6, 16) if turn.speaker == "user" else (2, 5)))
                await self._submit_turn(turn, seconds_ago=max(backdated_count - turn_index - 1, 0) * 14)
            await asyncio.sleep(self._random.uniform(40, 100))
            await self._submit_turn(
                turns[-1].model_copy(
                    update={"speaker": "system", "text": "Chat closed.", "state": None, "end": True}
                )
            )

    async def _submit_turn(self, turn: Turn, seconds_ago: float = 0) -> None:
        await self._scorer.score_records(
            [accept_turn(turn, received_time=self._service.clock() - seconds_ago)]
        )

    def _backfill_day(self, timestamp: float) -> None:
        """Store the conversations of the day at `timestamp`, and review their alerts.

        The reviews populate the trends, and leave only today's alerts open in the inbox.
        """
        service, generator = self._service, random.Random(int(timestamp // SECONDS_PER_DAY))
        monitor = Monitor(
            service.settings, store=service.store, engine=self._scorer.monitor.engine, clock=lambda: timestamp
        )
        records = []
        for sample in generator.choices(self._samples, k=generator.randint(10, 18)):
            *turns, last_turn = self._build_conversation(sample, next(self._history_numbers))
            turns.append(last_turn.model_copy(update={"end": True}))
            records += [
                accept_turn(turn, received_time=timestamp - 14 * (len(turns) - turn_index))
                for turn_index, turn in enumerate(turns)
            ]
        for event in monitor.save_batch(records).events:
            if event.type == "alert" and event.status == "firing":
                status: ReviewStatus = "false" if generator.random() < 0.1 else "closed"
                review_time = to_utc_datetime(timestamp + generator.uniform(20, 240))
                review = Review(
                    alert_id=event.id, status=status, name=REVIEWER_NAME, note="Simulated", time=review_time
                )
                review_alert(service.store, event.conversation_id, review, service.settings.trend_tags)
