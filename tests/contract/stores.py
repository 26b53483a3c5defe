"""What the store's tests share."""

SERVERS = ["mariadb", "postgresql"]
DATABASES = ["sqlite", *SERVERS]


def new_url(request, kind):
    if kind == "sqlite":
        return f"sqlite:///{request.getfixturevalue('tmp_path')}/a/b/store"
    return request.getfixturevalue(kind).create_database()
