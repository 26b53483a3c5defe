"""An end user's rights, checked before the first effect.

The guest and the host let go before Cinder is asked, so Cinder's own refusal
would come too late.
"""

from __future__ import annotations

from collections.abc import Iterable

from computevol.model import Caller, Mapping, Project, Reason
from computevol.model.errors import ConfigurationError, Unavailable

_MEMBER = frozenset({"member", "_member_"})


def to_check(
    mappings: Iterable[Mapping],
) -> list[tuple[str | None, Project | None]]:
    """Each volume that exists, with its project. With none, only the token."""
    found: list[tuple[str | None, Project | None]] = [
        (each.volume_id, each.volume.project)
        for each in mappings
        if not each.origin.to_create
    ]
    return found or [(None, None)]


def check(caller: Caller, project: Project | None) -> None:
    roles, outage = caller.roles, caller.sees_volume is None
    if roles and "admin" in roles:
        return
    owner = (
        project
        and project.project_id
        and project.project_id == caller.project_id
    )
    if not (caller.sees_volume or owner):
        if outage and not (
            project and project.project_id and caller.project_id
        ):
            raise _unchecked("the volume's project is not known")
        raise ConfigurationError(
            "the caller's token is not of the volume's project; use the "
            "owner's or an admin's",
            reason=Reason.FORBIDDEN,
        )
    if roles is None or roles & _MEMBER:
        return
    if "reader" in roles:
        raise ConfigurationError(
            "the caller may only read; use a token with the 'member' role",
            reason=Reason.FORBIDDEN,
        )
    if outage:
        raise _unchecked("only Cinder knows what the caller's roles allow")


def _unchecked(why: str) -> Unavailable:
    return Unavailable(
        f"the caller's rights cannot be checked, as Cinder is down and {why}; "
        "try again later"
    )
