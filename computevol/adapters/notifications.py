"""Events as oslo.messaging notifications."""

from __future__ import annotations

import dataclasses

from oslo_config import cfg

from computevol.model import Event
from computevol.model.errors import ConfigurationError


class Notifier:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        try:
            import oslo_messaging
        except ImportError:
            raise ConfigurationError(
                "[notifications] send_computevol_events needs oslo.messaging; "
                "install computevol's 'notifications' extra"
            ) from None
        try:
            self._notifier = oslo_messaging.Notifier(
                oslo_messaging.get_notification_transport(conf),
                publisher_id=f"computevol.{conf.host}",
                retry=0,  # a broker that is down must not hold up a detach
            )
        except Exception as error:
            # Its text may hold the transport's URL, with the password.
            raise ConfigurationError(
                f"cannot set up notifications ({type(error).__name__}); check "
                "[oslo_messaging_notifications] and transport_url"
            ) from None

    def __call__(self, event: Event) -> None:
        if event.phase not in ("start", "end", "error"):
            return
        notifier = self._notifier
        send = notifier.error if event.phase == "error" else notifier.info
        send(
            {"request_id": event.request_id},
            f"computevol.{event.operation}.{event.phase}",
            dataclasses.asdict(event),
        )
