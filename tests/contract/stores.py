"""What the store's tests share."""

import datetime
import uuid

from computevol.model import Goal, Row, State

SERVERS = ["mariadb", "postgresql"]
DATABASES = ["sqlite", *SERVERS]


def new_url(request, kind):
    if kind == "sqlite":
        return f"sqlite:///{request.getfixturevalue('tmp_path')}/a/b/store"
    return request.getfixturevalue(kind).create_database()


def new_row(**fields):
    usual = {
        "uuid": str(uuid.uuid4()),
        "instance_id": "i",
        "volume_id": str(uuid.uuid4()),
        "host": "h",
        "goal": Goal.ATTACHED,
        "state": State.ATTACHED,
        "since": datetime.datetime.now(datetime.UTC),
    }
    return Row(**usual | fields)
