"""The interface between the turns route and the component that scores or forwards turns."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from emowatch.domain.records import Record


class SubmitResult(NamedTuple):
    """The HTTP status code and JSON body of the response to a submission."""

    status_code: int
    body: dict[str, object]


class TurnSink(Protocol):
    """The destination of turns received over HTTP. Call its methods on the server's event loop."""

    requires_record_id: bool
    """Whether a record may be delivered twice, so that deduplication requires an id for every turn."""

    async def submit(self, records: Sequence[Record]) -> SubmitResult:
        """Return once the validated `records` are saved in the store or acknowledged by Kafka.

        Raises:
            StoreUnavailableError, EngineUnavailableError, KafkaUnavailableError: A dependency is unavailable.
                The records may have been accepted, and the client should retry them.
        """

    def get_stale_reason(self) -> str | None:
        """Return why recent turns may be missing from the store, or None if the sink is healthy."""

    async def run(self) -> None:
        """Run the sink's periodic tasks until cancelled."""
