"""The user's records, in SQLite. Any number of processes may share the file, and any of them may be killed.

`Database` raises `DatabaseError` for whatever goes wrong, and suits commands that work on the file itself. `forgiving`
is for those that have a convolution to run: trouble costs them one warning.
"""

import os
import sqlite3
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

from winoconv.backends import settings
from winoconv.backends.support import text_files
from winoconv.backends.support.caller import warn_caller
from winoconv.backends.support.home import data_dir
from winoconv.reference.errors import Error
from winoconv.solvers.records.records import FIELDS, FORMAT, Record, RecordError, validated

APPLICATION_ID = int.from_bytes(b"wino")
PATIENCE_SECONDS = 60.0  # for another process's write
CALLERS_PATIENCE_SECONDS = 2.0

_SCHEMA = (
    """CREATE TABLE records (
        key TEXT NOT NULL, device TEXT NOT NULL, solver TEXT NOT NULL, config TEXT NOT NULL, seconds REAL,
        workspace_bytes INTEGER NOT NULL, error REAL, digest TEXT NOT NULL, workspace_limit INTEGER NOT NULL,
        contested INTEGER NOT NULL, origin TEXT NOT NULL, status TEXT NOT NULL, detail TEXT NOT NULL,
        PRIMARY KEY (key, device, solver, config)) WITHOUT ROWID""",
    "CREATE INDEX findings ON records (origin) WHERE origin = 'selftest'",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)
_SELECT = f"SELECT {', '.join(FIELDS)} FROM records"
# Blobs are compared too, and text goes as bytes, so that a bad row can be removed whatever it holds.
_DELETE = "DELETE FROM records WHERE " + " AND ".join(
    f"{name} IN (?{place}, CAST(?{place} AS TEXT))" for place, name in enumerate(FIELDS[:4], start=1)
)
_reported: set[tuple[Path, str]] = set()

# Takes a row as it is stored, whose fields may hold anything, and what is wrong with it. `remove` takes such a row too.
OnBadRow: TypeAlias = Callable[[Record, RecordError], None]


class DatabaseError(Error):
    """The database cannot be read or written."""


class CorruptDatabaseError(DatabaseError):
    """The file is one of our databases, and is damaged."""


class DatabaseWarning(UserWarning):
    """The database cannot be used, so choices come from shipped records or estimates, or are not kept."""


def path() -> Path:
    """Where the user's database is, or will be once it has a record."""
    named = settings.text("WINOCONV_DATABASE")
    return Path(named).expanduser() if named else data_dir() / "records.sqlite"


def is_ours(file: str | Path) -> bool:
    """Whether the file starts as one of our databases does, of any format version. MIOpen's do not."""
    with open(file, "rb") as opened:
        header = opened.read(72)
    return header.startswith(text_files.SQLITE_MAGIC) and int.from_bytes(header[68:]) == APPLICATION_ID


@dataclass(frozen=True, slots=True)
class Database:
    """`Database(path())` is the user's. A missing file reads as empty, and is made by the first write."""

    file: Path
    patience_seconds: float = PATIENCE_SECONDS

    def read_all(self, on_error: OnBadRow | None = None) -> list[Record]:
        """Sorted by identity. A row that is no record is passed over: to `on_error`, or else with one warning."""
        return self._select(f"{_SELECT} ORDER BY key, device, solver, config", (), on_error)

    def read(self, key: str) -> list[Record]:
        """The key's records on every device, and all that `selftest` has found."""
        query = f"{_SELECT} WHERE key = ? UNION ALL {_SELECT} WHERE origin = 'selftest' AND key != ?"
        return self._select(query, (key, key))

    def add(self, records: Iterable[Record]) -> None:
        """Each replaces the record of the same identity. All are written, or none."""
        self.update(added=records)

    def remove(self, records: Iterable[Record]) -> None:
        self.update(removed=records)

    def update(self, *, removed: Iterable[Record] = (), added: Iterable[Record] = ()) -> None:
        """Removes, then adds, in one transaction."""
        identities = [list(map(_stored_bytes, record.identity)) for record in removed]
        rows = [[getattr(record, name) for name in FIELDS] for record in map(validated, added)]
        if not rows and not (identities and os.path.exists(self.file)):
            return
        with self._connected(create=True) as connection:
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute("BEGIN IMMEDIATE")
            if not self._has_table(connection):
                for statement in _SCHEMA:
                    connection.execute(statement)
            connection.executemany(_DELETE, identities)
            connection.executemany(f"INSERT OR REPLACE INTO records VALUES ({', '.join('?' * len(FIELDS))})", rows)
            connection.execute("COMMIT")

    def _select(self, query: str, parameters: Sequence[str], on_error: OnBadRow | None = None) -> list[Record]:
        if not os.path.exists(self.file):
            return []
        with self._connected(create=False) as connection:
            connection.execute("BEGIN")
            rows = connection.execute(query, parameters).fetchall() if self._has_table(connection) else []
        records = []
        for stored in (Record(*row) for row in rows):
            try:
                records.append(validated(replace(stored, contested=bool(stored.contested))))
            except RecordError as error:
                (on_error or self._warn_of_row)(stored, error)
        return records

    def _warn_of_row(self, _: Record, error: RecordError) -> None:
        message = f"the database {self.file} has a bad row, which is passed over ({error}); see `winoconv db check`"
        _warn_once(self.file, "row", message)

    def _has_table(self, connection: sqlite3.Connection) -> bool:
        """False for a new file. Raises for one that is not ours to touch."""
        owner, version = (
            connection.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")
        )
        if owner != APPLICATION_ID and os.path.getsize(self.file):
            raise self._foreign()
        if version > FORMAT:
            raise DatabaseError(f"the database {self.file} has format {version}, newer than this winoconv's {FORMAT}")
        return bool(owner == APPLICATION_ID)

    def _foreign(self) -> DatabaseError:
        return DatabaseError(
            f"{self.file} is not a winoconv database, and may be an export or another program's file "
            "(move it, or name another in WINOCONV_DATABASE; `winoconv db import` reads an export)"
        )

    @contextmanager
    def _connected(self, *, create: bool) -> Iterator[sqlite3.Connection]:
        """A connection lasts for one operation, so threads and forks share nothing.

        Readers ask for write access too: they may have to roll back what a killed writer left. The journal is SQLite's
        default one, since a write-ahead log works neither on network drives nor in read-only folders.
        """
        try:
            if create:
                text_files.check_outside_miopen(self.file)
                Path(self.file).parent.mkdir(parents=True, exist_ok=True)
            address = f"{Path(self.file).absolute().as_uri()}?mode={'rwc' if create else 'rw'}"
            with closing(sqlite3.connect(address, self.patience_seconds, isolation_level=None, uri=True)) as connection:
                connection.text_factory = lambda data: data.decode(errors="surrogateescape")
                yield connection
        except text_files.FileError as error:
            raise DatabaseError(str(error)) from None
        except (sqlite3.Error, OSError, UnicodeError) as error:
            # SQLITE_ERROR is a missing table or column, and an error without a code is a schema that is not text.
            code = 0 if isinstance(error, OSError) else getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
                with suppress(OSError):  # another process has just set it aside
                    if os.path.getsize(self.file) and not is_ours(self.file):
                        raise self._foreign() from None
                raise CorruptDatabaseError(f"the database {self.file} is damaged ({error})") from None
            raise DatabaseError(
                f"the database {self.file} cannot be {'written' if create else 'read'} ({error})"
            ) from None


@contextmanager
def forgiving(patience_seconds: float = CALLERS_PATIENCE_SECONDS) -> Iterator[Database]:
    """The user's database. An error ends the block with a warning, once for each file; a damaged one is set aside."""
    file = path()
    before = _inode(file)
    try:
        yield Database(file, patience_seconds)
    except DatabaseError as error:
        outcome = "it is left as it is"
        # Another process may have set it aside already, and begun a new one.
        if isinstance(error, CorruptDatabaseError) and _inode(file) == before and (aside := _set_aside(file)):
            outcome = f"it is now {aside.name}, and a new one takes its place"
        _warn_once(file, "file", f"{error}; {outcome}")


def store(
    added: Sequence[Record], removed: Sequence[Record] = (), patience_seconds: float = CALLERS_PATIENCE_SECONDS
) -> bool:
    """Updates the user's database, or the new one that follows a damaged one. False, after a warning, if it cannot."""
    for _ in range(2):
        with forgiving(patience_seconds) as opened:
            opened.update(removed=removed, added=added)
            return True
        if os.path.exists(path()):
            break
    return False


def _warn_once(file: Path, subject: str, message: str) -> None:
    if (file, subject) not in _reported:
        _reported.add((file, subject))
        warn_caller(message, DatabaseWarning)


def _stored_bytes(value: str | bytes) -> bytes:
    return value if isinstance(value, bytes) else value.encode(errors="surrogateescape")


def _inode(file: Path) -> int | None:
    with suppress(OSError):
        return file.stat().st_ino
    return None


def _set_aside(file: Path) -> Path | None:
    file = file.resolve()  # a link stays, and leads to the new database
    aside = file.with_name(f"{file.name}.corrupt-{time.strftime('%Y%m%d')}-{uuid.uuid4().hex[:8]}")
    with suppress(OSError):
        os.rename(f"{file}-journal", f"{aside}-journal")
    with suppress(OSError):
        return file.rename(aside)
    return None
