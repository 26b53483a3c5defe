"""``ports.Store`` in memory."""

from __future__ import annotations

import threading

from computevol.model import Mapping, replace
from computevol.model.errors import Stale, Taken


class MemoryStore:
    def __init__(self) -> None:
        self._rows: dict[str, Mapping] = {}
        self._writing = threading.Lock()

    def rows(
        self,
        *,
        host: str | None = None,
        instance_id: str | None = None,
        volume_id: str | None = None,
        unfinished: bool = False,
    ) -> list[Mapping]:
        return [
            row
            for row in self._rows.values()
            if (host is None or row.host == host)
            and (instance_id is None or row.instance_id == instance_id)
            and (volume_id is None or row.volume_id == volume_id)
            and (not unfinished or row.unfinished)
        ]

    def get(self, uuid: str) -> Mapping | None:
        return self._rows.get(uuid)

    def add(self, row: Mapping) -> Mapping:
        with self._writing:
            if row.uuid in self._rows:
                raise Taken(f"the store has mapping {row.uuid} already")
            rows = dict(self._rows)
            added = _put(rows, replace(row, generation=1))
            self._rows = rows
            return added

    def save(self, *rows: Mapping) -> list[Mapping]:
        with self._writing:
            after, saved = dict(self._rows), []
            for row in rows:
                row.check_whole()
                _check_unchanged(after, row)
                saved.append(
                    _put(after, replace(row, generation=row.generation + 1))
                )
            self._rows = after
            return saved

    def remove(self, row: Mapping) -> None:
        with self._writing:
            _check_unchanged(self._rows, row)
            self._rows = {k: v for k, v in self._rows.items() if k != row.uuid}

    def close(self) -> None:
        """The rows outlive a manager, as they would on disk."""


def _check_unchanged(rows: dict[str, Mapping], row: Mapping) -> None:
    now = rows.get(row.uuid)
    if now is None or now.generation != row.generation:
        raise Stale(
            f"another request changed the mapping of volume {row.volume_id} "
            f"on instance {row.instance_id}; try again"
        )


def _put(rows: dict[str, Mapping], row: Mapping) -> Mapping:
    for other in rows.values():
        if (
            other.instance_id == row.instance_id
            and other.host == row.host
            and other.uuid != row.uuid
            and not (other.release_pending or row.release_pending)
            and (
                other.volume_id == row.volume_id
                or (
                    row.disk.device_name
                    and other.disk.device_name == row.disk.device_name
                )
            )
        ):
            raise Taken(
                f"instance {row.instance_id} already has volume "
                f"{row.volume_id} or the name {row.disk.device_name}"
            )
    rows[row.uuid] = row
    return row
