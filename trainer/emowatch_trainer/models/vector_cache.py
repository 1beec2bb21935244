"""Caches a frozen model's output for each turn on disk, for later epochs and runs."""

import hashlib
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from torch import Tensor


class VectorCache:
    """One model's vectors in a SQLite file. Concurrent runs may share it."""

    def __init__(self, cache_directory: Path, model_fingerprint: bytes) -> None:
        """Use the file in `cache_directory` for the model that `model_fingerprint` uniquely identifies."""
        cache_directory.mkdir(parents=True, exist_ok=True)
        self._path = cache_directory / f"{hashlib.sha256(model_fingerprint).hexdigest()[:16]}.sqlite"

    def get_or_compute(self, keys: Sequence[str], compute_vectors: Callable[[list[int]], Tensor]) -> Tensor:
        """Return a row for each of `keys`. `compute_vectors` receives the indices of the cache misses."""
        digests = [hashlib.sha256(key.encode()).digest()[:16] for key in keys]
        with closing(sqlite3.connect(self._path, timeout=60)) as connection, connection:
            connection.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
            query = "SELECT key, vector FROM vectors WHERE key = ?"
            vectors = dict(row for digest in digests for row in connection.execute(query, [digest]))
            if misses := {digest: index for index, digest in enumerate(digests) if digest not in vectors}:
                with torch.no_grad():
                    rows = compute_vectors(list(misses.values())).float().cpu().numpy()
                new_vectors = {digest: row.tobytes() for digest, row in zip(misses, rows, strict=True)}
                connection.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", new_vectors.items())
                vectors |= new_vectors
        return torch.from_numpy(np.stack([np.frombuffer(vectors[digest], np.float32) for digest in digests]))
