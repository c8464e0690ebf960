"""A persistent map of strings in SQLite, for values that can be recomputed."""

import sqlite3
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from chimpbench.console import log_info, log_warning

LOCK_TIMEOUT_SECONDS = 30
KEYS_PER_QUERY = 500
PAGE_CACHE_KIB = 2**16

_CREATE_TABLE = "CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, value BLOB, checksum INTEGER)"
_TRANSIENT_ERRORS = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_READONLY_DBMOVED", "SQLITE_IOERR_DELETE_NOENT")
_ACCESS_ERRORS = ("SQLITE_CANTOPEN", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_PERM", "SQLITE_READONLY")


class KeyValueStore:
    """A store that threads and processes can share, and whose failures are only cache misses.

    Every row has a checksum, and a corrupt database is replaced. Each call has its own connection, so an
    instance survives a fork. It uses a rollback journal, because a write-ahead log fails on a network drive.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._has_warned = False

    def read_values(self, keys: Sequence[str]) -> dict[str, str]:
        """Return the value of each of `keys` that has an intact one."""
        values: dict[str, str] = {}
        if not keys:
            return values
        with self._handle_errors(), closing(self._open_connection()) as connection:
            for start in range(0, len(keys), KEYS_PER_QUERY):
                batch = {_encode_key(key): key for key in keys[start : start + KEYS_PER_QUERY]}
                query = (
                    f"SELECT key, value, checksum FROM entries WHERE key IN ({','.join('?' * len(batch))})"
                )
                for key, value, checksum in connection.execute(query, list(batch)):
                    if key in batch and isinstance(value, bytes) and checksum == zlib.crc32(key + value):
                        values[batch[key]] = value.decode()
        return values

    def write_values(self, values: Mapping[str, str]) -> None:
        """Insert or replace `values`, in one transaction."""
        if not values:
            return
        pairs = [(_encode_key(key), value.encode()) for key, value in values.items()]
        rows = [(key, value, zlib.crc32(key + value)) for key, value in pairs]
        with self._handle_errors(), closing(self._open_connection()) as connection, connection:
            connection.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)

    def _open_connection(self) -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(self.path, LOCK_TIMEOUT_SECONDS, isolation_level="IMMEDIATE")
        try:
            connection.execute("PRAGMA synchronous = OFF")  # a power failure costs only recomputation
            connection.execute(f"PRAGMA cache_size = -{PAGE_CACHE_KIB}")
            connection.execute(_CREATE_TABLE)
        except BaseException:
            connection.close()
            raise
        return connection

    @contextmanager
    def _handle_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError, UnicodeDecodeError) as error:
            error_name = getattr(error, "sqlite_errorname", "")
            if error_name.startswith(_TRANSIENT_ERRORS):
                return
            if not isinstance(error, OSError) and not error_name.startswith(_ACCESS_ERRORS):
                log_info(f"Rebuilding the corrupt cache file {self.path}.")
                with suppress(OSError):
                    self.path.unlink()
            elif not self._has_warned:
                self._has_warned = True
                log_warning(
                    f"Cannot update {self.path} ({error}), so the next command reads the media again."
                )


def _encode_key(key: str) -> bytes:
    return key.encode(errors="surrogatepass")  # a file name need not be valid Unicode
