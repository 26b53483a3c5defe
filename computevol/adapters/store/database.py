"""Run work on the database: connect, prepare, retry, and translate."""

from __future__ import annotations

import contextlib
import logging
import random
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import sqlalchemy as sa

from computevol.adapters.sql import engines, errors
from computevol.adapters.sql.errors import Trouble
from computevol.adapters.store import files, schema
from computevol.model.errors import (
    ComputeVolError,
    Stale,
    Taken,
    Unanswered,
)

LOG = logging.getLogger(__name__)
T = TypeVar("T")


class Database:
    def __init__(
        self, url: str | None, engine: sa.Engine | None, timeout: float
    ) -> None:
        self._own = engine is None
        self._engine = engines.discreet(
            engine or engines.create(url or "", timeout)
        )
        self._timeout = timeout
        self._ready = self._was_used = False
        path = engines.file_of(self._engine.url) if self._own else None
        self._file = (
            files.OpenFile(path, self._engine.dispose) if path else None
        )
        # SQLite's writers poll for their turn. Our own threads can queue.
        sqlite = self._engine.dialect.name == "sqlite"
        self._turn = threading.Lock() if sqlite else None
        if self._file:
            sa.event.listen(self._engine.pool, "connect", _keep_bad_text)

    def read(self, work: Callable[[sa.Connection], T]) -> T:
        def attempt() -> T:
            with self._engine.connect() as connection:
                return work(connection)

        return self._retry(attempt)

    def write(
        self,
        work: Callable[[sa.Connection], None],
        landed: Callable[[sa.Connection], bool],
    ) -> None:
        """Commit ``work``, which must be refused if it is done twice.

        A commit that got no answer may be under way still, so a read proves
        nothing yet. A second try waits for the first one's locks; if it is
        then refused, ``landed`` says whether the first one is the reason.
        """
        in_doubt = False

        def attempt() -> None:
            nonlocal in_doubt
            with self._my_turn(), self._connect() as connection:
                transaction = connection.begin()
                work(connection)
                try:
                    transaction.commit()
                except sa.exc.DBAPIError as error:
                    in_doubt |= errors.classify(error) is Trouble.LOST
                    raise

        try:
            self._retry(attempt)
        except ComputeVolError as error:
            if not in_doubt:
                raise
            with contextlib.suppress(ComputeVolError):
                if isinstance(error, (Stale, Taken)) and self.read(landed):
                    return
            raise Unanswered(
                f"a write may or may not have been stored: {error}"
            ) from None

    def close(self) -> None:
        if self._own:
            (self._file.close if self._file else self._engine.dispose)()

    def _retry(self, attempt: Callable[[], T]) -> T:
        deadline = time.monotonic() + self._timeout
        pause = 0.0
        while True:
            try:
                with self._prepared():
                    return attempt()
            except errors.CAUGHT as error:
                trouble = errors.classify(error)
                failure = errors.explain(trouble, error, self._engine.url)
            if trouble is Trouble.DAMAGED and self._ready and not pause:
                # Its tables may have been dropped since they were checked.
                self._ready, pause = False, 0.02
                continue
            left = deadline - time.monotonic()
            # A pooled connection that has died deserves one more try.
            again = left > 0 or (trouble is Trouble.LOST and not pause)
            if not again or trouble not in (Trouble.LOCKED, Trouble.LOST):
                # Raised out here, with no context: that holds the parameters.
                raise failure
            time.sleep(max(0.0, min(left, pause * random.uniform(0.5, 1))))
            pause = min(1.0, pause * 2 or 0.02)

    @contextlib.contextmanager
    def _prepared(self) -> Iterator[None]:
        in_use = self._file.use() if self._file else contextlib.nullcontext()
        with in_use as is_another:
            if is_another or not self._ready:
                self._ready = False
                self._prepare(is_another=bool(is_another))
            yield

    def _prepare(self, *, is_another: bool) -> None:
        with self._connect() as connection:
            is_new = schema.ensure(
                connection, own=self._own, timeout=self._timeout
            )
        if self._was_used and (is_new or is_another):
            LOG.warning(
                "the store at %s has been %s while in use; run audit",
                engines.describe(self._engine.url),
                "lost" if is_new else "replaced",
            )
        self._ready = self._was_used = True

    @contextlib.contextmanager
    def _connect(self) -> Iterator[sa.Connection]:
        """With transactions, even if an agent's engine has none."""
        with self._engine.connect() as connection:
            if _autocommits(connection.connection):
                sqlite = connection.dialect.name == "sqlite"
                level = "SERIALIZABLE" if sqlite else "READ COMMITTED"
                yield connection.execution_options(isolation_level=level)
            else:
                yield connection

    @contextlib.contextmanager
    def _my_turn(self) -> Iterator[None]:
        if self._turn is None:
            yield
            return
        if not self._turn.acquire(timeout=self._timeout):
            raise TimeoutError("another thread is writing")
        try:
            yield
        finally:
            self._turn.release()


def _keep_bad_text(driver: Any, _: object) -> None:
    """One value that is not UTF-8 would fail the query, and be quoted."""

    def text(data: bytes) -> str | bytes:
        try:
            return data.decode()
        except UnicodeDecodeError:
            return data

    driver.text_factory = text


def _autocommits(driver: Any) -> bool:
    """Ask the driver, as SQLAlchemy does not tell before 2.0.43."""
    if hasattr(driver, "get_autocommit"):  # MariaDB
        return bool(driver.get_autocommit())
    if hasattr(driver, "in_transaction"):  # SQLite
        return driver.isolation_level is None
    return bool(driver.autocommit)
