"""One cloud and its hypervisors, each started on first use."""

import contextlib
import pathlib

from tests.lab.cloud import Cloud
from tests.lab.hypervisor import Hypervisor


class Lab:
    """A folder whose services already run is taken over as it is."""

    def __init__(self, folder, *, full=True):
        self.folder = pathlib.Path(folder).resolve()
        self._cloud = Cloud(self.folder / "cloud", full=full)
        self._cloud_runs = False
        self._hypervisors = {}
        self._stops = contextlib.ExitStack()

    @property
    def cloud(self):
        if not self._cloud_runs:
            self._stops.callback(self._cloud.stop)
            self._cloud.start()
            self._cloud_runs = True
        return self._cloud

    def hypervisor(self, number=1):
        if number not in self._hypervisors:
            hypervisor = Hypervisor(self.folder / f"hv{number}")
            self._stops.callback(hypervisor.stop)
            hypervisor.start()
            hypervisor.reset()
            self._hypervisors[number] = hypervisor
        return self._hypervisors[number]

    def reset(self):
        """Undo what a test did. Guests first: they hold the volumes."""
        for hypervisor in self._hypervisors.values():
            hypervisor.reset()
        if self._cloud_runs:
            self._cloud.reset()

    def stop(self):
        self._stops.close()
