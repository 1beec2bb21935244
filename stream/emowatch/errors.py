"""Exceptions that cross package boundaries.

Triton imports this module, so it must use only the standard library.
"""


class InvalidRecordError(ValueError):
    """A record is invalid. The message gives the cause, and contains no customer text."""


class RegistryUnavailableError(Exception):
    """The schema registry is unavailable. The record may be valid, so it should be retried."""


class StoreUnavailableError(Exception):
    """The store is unavailable. A write may or may not have been applied, and is safe to retry."""


class StoreError(Exception):
    """The store is misconfigured, or was written by a later release. A retry will not succeed."""


class VersionConflictError(Exception):
    """Another writer changed one of the conversations after it was loaded. Nothing was written."""


class EngineUnavailableError(Exception):
    """The inference engine is unavailable. No input caused this, so the same inputs should be retried."""


class ModelChangedError(Exception):
    """Another model version is being served, which `manifest` now describes. Rebuild the memory and retry."""


class ModelError(Exception):
    """A directory does not contain a model that this release can serve."""


class KafkaUnavailableError(Exception):
    """Kafka is unavailable."""


class ListenError(Exception):
    """A server cannot bind `host`:`port`, because the port is in use or the address is not local."""

    def __init__(self, host: str, port: int, error: OSError) -> None:
        super().__init__(f"cannot listen on {host}:{port}: {error.strerror}. Specify another --port")
