"""An end user's token, and what Keystone and Cinder let it do."""

from __future__ import annotations

import dataclasses

from computevol.model import Reason
from computevol.model.errors import ConfigurationError, Forbidden, NotFound
from computevol.ports import Call

#: The project of every volume.
PROJECT_ID = "demo"


@dataclasses.dataclass
class FakeToken:
    """Pass it as ``auth``. Any real plugin counts as the default one."""

    #: The volumes are all of ``demo``.
    project_id: str = PROJECT_ID
    roles: tuple[str, ...] = ("member",)
    #: Set it to False, as if it had been revoked.
    valid: bool = True

    def get_headers(self, session: object) -> dict[str, str]:
        """As a keystoneauth plugin has."""
        return {}

    @property
    def _sees_volumes(self) -> bool:
        return self.project_id == PROJECT_ID or "admin" in self.roles


def token_of(call: Call) -> FakeToken:
    token = call.auth if isinstance(call.auth, FakeToken) else FakeToken()
    if not token.valid:
        raise ConfigurationError(
            "Keystone refuses the caller's token or password; log in again",
            reason=Reason.UNAUTHENTICATED,
        )
    return token


def check_reads(call: Call) -> None:
    if not token_of(call)._sees_volumes:
        raise NotFound(
            "Cinder shows the caller no such volume; check the id, and the "
            "project",
            reason=Reason.VOLUME_NOT_FOUND,
        )


def check_writes(call: Call) -> None:
    check_reads(call)
    if not {"admin", "member"} & {*token_of(call).roles}:
        raise Forbidden("Cinder's policy does not allow this to the caller")
