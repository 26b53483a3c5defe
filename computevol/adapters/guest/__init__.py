"""libvirt's domains. Only ``xml`` can be imported without libvirt."""
