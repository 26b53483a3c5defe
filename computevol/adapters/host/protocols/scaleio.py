"""Dell PowerFlex, once called ScaleIO."""

from __future__ import annotations

import glob
from collections.abc import Mapping
from typing import Any

from computevol.adapters.host.block import Block, Found, Record
from computevol.adapters.host.disks import BY_ID
from computevol.adapters.host.driver import Details, text
from computevol.model import Location


class ScaleIO(Block):
    protocol = "scaleio"
    brick_class = "scaleio.ScaleIOConnector"

    def initiator(self) -> Mapping[str, Any]:
        if not self.system.exists("/dev/scini"):
            return {}
        kind = self.brick.connector(self.brick_class)
        return dict(kind.get_connector_properties(None))

    def describe(self, data: Details) -> Location:
        name = f"PowerFlex volume {text(data, 'scaleIO_volume_id')}"
        return Location(target=name, shared=name)

    def find(self, data: Details, record: Record) -> Found:
        pattern = f"{BY_ID}/emc-vol-*-{glob.escape(data['scaleIO_volume_id'])}"
        disks = self.behind(self.system.glob(pattern))
        # With sdc_guid it is Cinder that maps the volume, and unmaps it.
        return Found(disks, connected=bool(disks) and "sdc_guid" not in data)
