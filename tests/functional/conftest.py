import pytest


@pytest.fixture
def stopped(hypervisor):
    return hypervisor.define()


@pytest.fixture(params=["one store", "a store each"])
def hosts(request, make_manager, second_hypervisor, tmp_path):
    def settings(name):
        own = {"host": name, "state_path": tmp_path / name}
        store = {"connection": f"sqlite:///{tmp_path}/shared.sqlite"}
        shared = request.param == "one store"
        return {"DEFAULT": own, "store": store if shared else None}

    return (
        make_manager(**settings("a")),
        make_manager(on=second_hypervisor, **settings("b")),
    )


@pytest.fixture
def lost(make_manager, tmp_path):
    """A manager whose store is then lost."""
    return make_manager(DEFAULT={"state_path": tmp_path / "lost"})
