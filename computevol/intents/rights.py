"""An end user's rights, checked before the first effect.

The guest and the host let go before Cinder is asked, so Cinder's own refusal
would come too late.
"""

from __future__ import annotations

from computevol.job import Job
from computevol.model import Caller, Home
from computevol.model.errors import ConfigurationError, Unavailable

_MEMBER = frozenset({"member", "_member_"})


def check(job: Job, home: Home | None, volume_id: str | None) -> None:
    """``volume_id`` is None if the caller has seen the volume, or makes it."""
    if job.call.auth is not None:
        caller = job.patiently(
            lambda: job.parts.cinder.caller(job.call, volume_id)
        )
        judge(caller, home)


def judge(caller: Caller, home: Home | None) -> None:
    roles, outage = caller.roles, caller.sees_volume is None
    if roles and "admin" in roles:
        return
    owner = home and home.project_id and home.project_id == caller.project_id
    if not (caller.sees_volume or owner):
        if outage and not (home and home.project_id and caller.project_id):
            raise _unchecked("the volume's project is not known")
        raise ConfigurationError(
            "the caller's token is not of the volume's project; use the "
            "owner's or an admin's"
        )
    if roles is None or roles & _MEMBER:
        return
    if "reader" in roles:
        raise ConfigurationError(
            "the caller may only read; use a token with the 'member' role"
        )
    if outage:
        raise _unchecked("only Cinder knows what the caller's roles allow")


def _unchecked(why: str) -> Unavailable:
    return Unavailable(
        f"the caller's rights cannot be checked, as Cinder is down and {why}; "
        "try again later"
    )
