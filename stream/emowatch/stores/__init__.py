"""The conversation stores: Redis, and SQLite for embedded use."""

from emowatch.settings import Settings
from emowatch.stores.interfaces import DashboardStore


def open_store(settings: Settings, *, durable: bool) -> DashboardStore:
    """Return the Redis store if `settings.redis` is set, and otherwise SQLite in `settings.data_dir`.

    If neither is set, a `durable` store uses the user's data directory, and any other store is temporary.
    Redis need not be reachable yet. Raises `StoreError` if the store is misconfigured.
    """
    if settings.redis:
        from emowatch.stores.redis_dashboard import RedisDashboardStore

        return RedisDashboardStore(settings.redis, settings.redis_prefix)

    from platformdirs import user_data_path

    from emowatch.stores.sqlite_dashboard import SqliteDashboardStore

    directory = settings.data_dir or (user_data_path("emowatch") if durable else None)
    return SqliteDashboardStore(directory and directory / "conversations.sqlite")
