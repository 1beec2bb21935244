"""Checks of the store. Exactly-once counting of turns depends on Redis retaining its data."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from emowatch.doctor import TIMEOUT_SECONDS, CheckResult
from emowatch.errors import StoreError, StoreUnavailableError
from emowatch.settings import Settings
from emowatch.stores import open_store

MEMORY_WARNING_RATIO = 0.9


def check_store(settings: Settings) -> Iterator[CheckResult]:
    """Yield whether the store in `settings` is usable, and whether Redis is configured not to lose data."""
    try:
        with closing(open_store(settings, durable=False)) as store:
            if settings.redis:
                results = list(_check_redis(settings.redis))
                yield from results
                if any(result.level == "problem" for result in results):
                    return
            store.load_conversations({"doctor": []})
    except StoreError as error:
        yield CheckResult("problem", str(error))
    except (StoreUnavailableError, redis.RedisError, OSError) as error:
        remedy = "Check EMOWATCH_REDIS (rediss:// for TLS), and grant the ACL below."
        yield CheckResult("problem", f"The store is unavailable: {error}", remedy if settings.redis else "")
    else:
        if settings.redis:
            yield CheckResult("ok", "Redis responds, and runs the store's scripts")
        elif settings.kafka:
            yield CheckResult(
                "problem", "EMOWATCH_REDIS is not set.", "Set it: workers share conversations in Redis."
            )
        else:
            yield CheckResult(
                "ok", f"SQLite, in {settings.data_dir}" if settings.data_dir else "SQLite, embedded"
            )


def build_redis_acl(settings: Settings) -> str:
    """Return the Redis ACL rules that emowatch requires for the keys under `settings.redis_prefix`."""
    return (
        f"~{settings.redis_prefix}:* +@read +@write +@scripting +@connection -@dangerous +info +bgrewriteaof"
    )


def _check_redis(url: str) -> Iterator[CheckResult]:
    timeouts = {"socket_timeout": TIMEOUT_SECONDS, "socket_connect_timeout": TIMEOUT_SECONDS}
    with redis.Redis.from_url(url, retry=Retry(NoBackoff(), 0), **timeouts) as client:
        client.ping()
        try:
            info = client.info()
        except redis.ResponseError:
            yield CheckResult(
                "warning",
                "Redis rejects INFO.",
                "Verify manually that persistence is on and eviction is off.",
            )
            return
        yield from _check_redis_config(info)
        if not info.get("aof_enabled"):
            yield _check_persistence(client)


def _check_redis_config(info: Mapping[str, Any]) -> Iterator[CheckResult]:
    if int(str(info["redis_version"]).partition(".")[0]) < 7:
        yield CheckResult(
            "problem", f"Redis is version {info['redis_version']}.", "Use Redis 7 or later, or Valkey."
        )
    if info.get("cluster_enabled"):
        yield CheckResult(
            "problem",
            "This is Redis Cluster, where a batch of conversations can't be saved in one atomic write.",
            "Use one primary, optionally with replicas.",
        )
    if info.get("role") == "slave":
        yield CheckResult("problem", "This Redis is a replica.", "Point EMOWATCH_REDIS at the primary.")
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        yield CheckResult(
            "problem",
            f"Redis evicts keys when it is full ({policy}), so conversations would be lost.",
            "Set `maxmemory-policy noeviction`.",
        )
    if (max_memory := info.get("maxmemory")) and info["used_memory"] > MEMORY_WARNING_RATIO * max_memory:
        yield CheckResult(
            "problem" if info["used_memory"] >= max_memory else "warning",
            f"Redis has used {info['used_memory'] / max_memory:.0%} of its memory. Workers block at 100%.",
            "Raise `maxmemory`, or shorten EMOWATCH_RETENTION.",
        )


def _check_persistence(client: redis.Redis) -> CheckResult:
    remedy = "Set `appendonly yes`."
    try:
        snapshot_schedule = client.config_get("save")["save"]
    except (redis.ResponseError, KeyError):  # Managed services disable CONFIG.
        return CheckResult(
            "warning", "Redis has no append-only file, so a crash loses recent turns, or all turns.", remedy
        )
    if snapshot_schedule:
        return CheckResult(
            "warning", "Redis only takes snapshots: a crash loses every turn since the last snapshot.", remedy
        )
    return CheckResult("problem", "Redis persistence is off: a restart loses every conversation.", remedy)
