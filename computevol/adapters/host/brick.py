"""os-brick and root's commands, loaded when they are first needed.

os-brick keeps its settings in the process's globals. Those that the agent has
made stay as they are; only the gaps are filled.
"""

from __future__ import annotations

import contextlib
import copy
import importlib
import importlib.util
import os
import shlex
import shutil
import sysconfig
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from oslo_config import cfg

from computevol.adapters import _ownership
from computevol.adapters.host import errors
from computevol.model.errors import ConfigurationError, Unavailable

_SBIN = "/usr/local/sbin:/usr/sbin:/sbin"
_LOCK_GROUPS = ("os_brick", "oslo_concurrency")
_setting_up = threading.Lock()


class Brick:
    #: The lock folder that we, and not the agent, last gave os-brick.
    _our_folder: str | None = None

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf

    def require(self, *tools: str) -> None:
        """Raises ``ConfigurationError`` unless root can run them all."""
        path = os.environ.get("PATH", os.defpath)
        if os.geteuid() != 0:
            path += ":" + _SBIN
        missing = [t for t in tools if not shutil.which(t, path=path)]
        if missing:
            raise ConfigurationError(
                f"cannot find {', '.join(missing)}; install it, or put its "
                "folder on PATH"
            )

    def run(self, *command: str, **options: Any) -> str:
        """Run a command as root, and return what it printed."""
        self._load()
        from os_brick.privileged import rootwrap
        from oslo_concurrency.processutils import ProcessExecutionError

        try:
            out, _ = rootwrap.execute(*command, run_as_root=True, **options)
        except ProcessExecutionError as error:
            said = error.stderr or error.stdout or error.description or ""
            reason = " ".join(str(said).split()) or f"exit {error.exit_code}"
            raise Unavailable(f"{command[0]} failed: {reason}") from None
        return str(out)

    def connector(self, name: str) -> Any:
        """A class such as ``iscsi.ISCSIConnector``.

        os-brick's own factory would import every connector, and so choose
        oslo.service's backend for the whole process.
        """
        self._load()
        module, _, kind = name.partition(".")
        if module.startswith("fibre_channel"):
            _choose_backend()
        loaded = importlib.import_module(
            f"os_brick.initiator.connectors.{module}"
        )
        with _setting_up:
            self._pass_on_options()
        errors.filter_logs()
        return getattr(loaded, kind)

    def call(
        self,
        connector: Any,
        method: str,
        properties: dict[str, Any],
        *args: Any,
        locks: Iterable[str] = (),
        **options: Any,
    ) -> Any:
        """Call a connector, which may take these locks beside its usual."""
        names = ["connect_volume", "extend_volume", *locks]
        with self._lock_files(names), errors.hidden_from_logs(properties):
            return getattr(connector, method)(
                copy.deepcopy(properties), *args, **options
            )

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Hold the lock that os-brick takes to connect and disconnect."""
        from oslo_concurrency import lockutils

        with (
            self._lock_files(["connect_volume"]) as folder,
            lockutils.lock("connect_volume", "os-brick-", True, folder),
        ):
            yield

    @contextlib.contextmanager
    def _lock_files(self, names: Iterable[str]) -> Iterator[str]:
        folder = self._load()
        _ownership.make_folder(folder)
        for name in names:
            _ownership.share_file(folder, "os-brick-" + name.replace("/", "_"))
        try:
            yield folder
        finally:
            _ownership.share_files(folder, ("os-brick-", "scaleio-"))

    def _load(self) -> str:
        """Get os-brick ready, and return the folder of its locks."""
        with _setting_up:
            try:
                from os_brick import privileged
                from os_brick.privileged import rootwrap  # noqa: F401
                from oslo_concurrency import lockutils  # noqa: F401
            except ImportError as error:
                raise ConfigurationError(
                    f"cannot load os-brick ({error}); install it again"
                ) from None
            self._gain_privileges(privileged)
            return self._lock_folder()

    def _lock_folder(self) -> str:
        # Yoga's os-brick has no options, and takes oslo.concurrency's folder.
        groups = [each for each in _LOCK_GROUPS if each in cfg.CONF]
        folder, *others = (cfg.CONF[each].lock_path for each in groups)
        if folder and folder != Brick._our_folder:
            return str(folder)
        ours = [self._conf[each].lock_path for each in groups]
        folder = next(filter(None, others + ours))
        _set_default(groups[0], "lock_path", folder)
        Brick._our_folder = folder
        return str(folder)

    def _pass_on_options(self) -> None:
        """Those that this os-brick has. A connector's come with its module."""
        known = cfg.CONF.os_brick if "os_brick" in cfg.CONF else ()
        for name, value in self._conf.os_brick.items():
            if name in known and name != "lock_path" and value is not None:
                _set_default("os_brick", name, value)

    def _gain_privileges(self, privileged: Any) -> None:
        context = privileged.default
        if not context.client_mode or context.channel is not None:
            return
        command = context.helper_command("")[:-4]
        untouched = not context.conf.helper_command and command[:2] == [
            "sudo",
            "privsep-helper",
        ]
        if untouched and os.geteuid() == 0:
            for item in vars(privileged).values():
                if isinstance(item, type(context)):
                    item.set_client_mode(False)
            return
        if untouched:
            command = self._helper(command[2:])
            section = context.cfg_section
            _set_default(section, "helper_command", shlex.join(command))
        try:
            context.start()
        except Exception as error:
            raise ConfigurationError(
                f"this volume needs root, and '{shlex.join(command)}' failed "
                f"({error}); run as root, or allow that command in sudoers"
            ) from None

    def _helper(self, options: list[str]) -> list[str]:
        """The command that starts privsep. It never asks for a password."""
        if rootwrap := self._conf.rootwrap_config:
            # Nova's filter wants exactly one --config-file, under /etc.
            helper = ["privsep-helper", "--config-file", rootwrap]
            return ["sudo", "-n", "nova-rootwrap", rootwrap, *helper]
        # sudo has a PATH of its own, which leaves out a virtual environment.
        path = shutil.which(
            "privsep-helper", path=sysconfig.get_path("scripts")
        )
        return ["sudo", "-n", path or "privsep-helper", *options]


def _set_default(group: str, name: str, value: Any) -> None:
    literal = value.replace("$", "$$") if isinstance(value, str) else value
    cfg.CONF.set_default(name, literal, group)


def _choose_backend() -> None:
    """oslo.service falls back on eventlet, which need not be installed.

    Where it is, as beside Nova, oslo.service may have no other backend.
    """
    if importlib.util.find_spec("eventlet"):
        return
    from oslo_service import backend

    if not (
        backend.get_backend_type() or getattr(backend, "_backend_hook", None)
    ):
        backend.init_backend(backend.BackendType.THREADING)
