"""Names, the past and the trail in Nova's database, with MariaDB's rights."""

import contextlib
import datetime
import json
import uuid

import pytest
import sqlalchemy as sa

from computevol.adapters.nova import NovaTables
from computevol.model.errors import ConfigurationError
from computevol.model.explanation import Happening
from tests.nova.cell import Cell

READ = "instances block_device_mapping migrations instance_actions "
READ += "instance_actions_events"
FIRST = {"SELECT": READ, "UPDATE": "block_device_mapping"}
FULL = FIRST | {
    "INSERT": "instance_actions instance_actions_events",
    "SELECT, UPDATE": "instance_extra",
}


@pytest.mark.parametrize("grants", [FIRST, FULL], ids=["least", "full"])
def test_an_account_loses_only_what_it_may_not_do(mariadb, grants, caplog):
    url = mariadb.create_database()
    name, user = sa.make_url(url).database, f"u{uuid.uuid4().hex[:8]}"
    disk = {"nova_object.data": {"serial": "v"}}
    tagged = json.dumps({"nova_object.data": {"devices": [disk]}})
    now = datetime.datetime.now(datetime.timezone.utc)
    with contextlib.ExitStack() as stack:
        cell = stack.enter_context(contextlib.closing(Cell(url)))
        instance = cell.instance(display_name="Web")
        cell.instance(display_name="web ")  # the same, to MariaDB
        cell.mapping(instance, "v", tag="data")
        cell.action(instance, "detach_volume", 90, (89, None))
        extra = {"instance_uuid": instance, "device_metadata": tagged}
        cell.insert("instance_extra", extra)
        mariadb.execute(
            f"CREATE USER {user}@localhost IDENTIFIED BY 'p'",
            *(
                f"GRANT {rights} ON {name}.{table} TO {user}@localhost"
                for rights, tables in grants.items()
                for table in tables.split()
            ),
        )
        tables = NovaTables(mariadb.url(name, f"{user}:p"))
        history = stack.enter_context(contextlib.closing(tables)).history
        change = Happening(
            now, "computevol", "detach", "detached", instance, "v",
            request_id="req-1", who="Zoë 🙂",
        )  # fmt: skip

        tables.remove(tables.instance(instance).mappings[0])
        if grants is FULL:
            history.note(change)
        else:
            with pytest.raises(ConfigurationError, match="INSERT"):
                history.note(change)

        assert cell.live() == []
        assert [each.id for each in history.servers_named("Web")] == [instance]
        *ours, novas = history.happenings(instance)
        assert (novas.action, novas.outcome) == ("detach_volume", "unfinished")
        assert ours == [change] * (grants is FULL)
        (row,) = cell.sql("SELECT device_metadata FROM instance_extra")
        stale = row["device_metadata"] == tagged
        assert stale == ("instance_extra" in caplog.text) == (grants is FIRST)
