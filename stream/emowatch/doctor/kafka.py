"""Checks of the brokers and topics, and the list of ACLs that workers require."""

import asyncio
from collections.abc import Iterator
from typing import Any

from aiokafka.client import AIOKafkaClient
from aiokafka.errors import KafkaError

from emowatch.doctor import TIMEOUT_SECONDS, CheckResult
from emowatch.kafka.config import KafkaSettingsError, Topics, build_client_options
from emowatch.settings import Settings
from emowatch.webhooks.config import WebhooksConfig
from emowatch.webhooks.kafka_dispatcher import get_consumer_group


def check_kafka(settings: Settings) -> Iterator[CheckResult]:
    """Yield whether the brokers in `settings` are reachable, and the topics exist or can be created."""
    if not settings.kafka:
        yield CheckResult("note", "EMOWATCH_KAFKA is not set. Only `worker` and `replay` need it.")
        return
    try:
        topics, client_options = Topics.from_settings(settings), build_client_options(settings)
        cluster, unreachable_addresses = asyncio.run(_fetch_cluster_metadata(client_options))
    except KafkaSettingsError as error:
        yield CheckResult("problem", str(error))
        return
    except (KafkaError, OSError, ValueError) as error:
        yield CheckResult(
            "problem",
            f"No broker responds at {settings.kafka}: {str(error) or 'timed out'}",
            "Check EMOWATCH_KAFKA, and that the TLS and SASL settings match the broker's listener.",
        )
        return

    for address in unreachable_addresses:
        yield CheckResult(
            "problem",
            f"The cluster advertises {address}, where no broker responds.",
            "Set the broker's advertised.listeners to an address that this machine can reach.",
        )
    broker_count = len(cluster.brokers())
    if not unreachable_addresses:
        yield CheckResult(
            "ok", f"{broker_count} broker(s) at {settings.kafka}, using {client_options['security_protocol']}"
        )
    for name in topics.all:
        yield _check_topic(name, len(cluster.partitions_for_topic(name) or ()), topics, settings)
    if settings.create_topics and (settings.replication or 0) > broker_count:
        yield CheckResult(
            "problem",
            f"EMOWATCH_REPLICATION is {settings.replication}, and there are {broker_count} broker(s).",
            "Lower it, or leave it unset.",
        )


def list_required_acls(settings: Settings, webhooks: WebhooksConfig) -> Iterator[CheckResult]:
    """Yield the Kafka ACLs that `settings` and `webhooks` require. It does not verify that they exist."""
    try:
        topics = Topics.from_settings(settings)
    except KafkaSettingsError as error:
        yield CheckResult("problem", str(error))
        return
    for name in topics.all:
        operations = {
            "Describe": True,
            "Read": name in topics.consumed or (name == topics.alerts and webhooks.receivers),
            "Write": name in topics.produced,
            "Create": settings.create_topics,
        }
        required_operations = [operation for operation, is_required in operations.items() if is_required]
        yield CheckResult("note", f"topic {name}: {', '.join(required_operations)}")
    for name in [topics.group, *(get_consumer_group(topics, receiver) for receiver in webhooks.receivers)]:
        yield CheckResult("note", f"group {name}: Describe, Read")
    yield CheckResult("note", "`replay` needs Write on its input topic. No topic may be compacted.")


async def _fetch_cluster_metadata(client_options: dict[str, Any]) -> tuple[Any, list[str]]:
    """Return the cluster metadata and the addresses of the unreachable brokers.

    The request names no topic, because the broker could auto-create it.
    """
    client = AIOKafkaClient(**client_options, request_timeout_ms=TIMEOUT_SECONDS * 1000)
    try:
        await asyncio.wait_for(client.bootstrap(), TIMEOUT_SECONDS * len(client_options["bootstrap_servers"]))
        brokers = list(client.cluster.brokers())
        ready_flags = await asyncio.gather(*(client.ready(broker.nodeId) for broker in brokers))
        unreachable_addresses = [
            f"{broker.host}:{broker.port}"
            for broker, is_ready in zip(brokers, ready_flags, strict=True)
            if not is_ready
        ]
        metadata = await client.fetch_all_metadata() if any(ready_flags) else client.cluster
        return metadata, unreachable_addresses
    finally:
        await client.close()


def _check_topic(name: str, partition_count: int, topics: Topics, settings: Settings) -> CheckResult:
    if partition_count:
        return CheckResult("ok", f"{name} has {partition_count} partition(s)")
    message = f"{name} does not exist, or this account is not authorized to describe it."
    if not settings.create_topics:
        return CheckResult("problem", message, "Create it, and grant the ACLs below.")
    if settings.topics and name in topics.inputs:
        return CheckResult(
            "warning", message, "Check its name in EMOWATCH_TOPICS: a worker would create it empty."
        )
    return CheckResult("note", f"{message} A worker will create it.")
