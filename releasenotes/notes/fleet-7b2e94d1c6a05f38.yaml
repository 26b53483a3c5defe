---
features:
  - |
    The Ansible collection ``computevol.fleet`` audits all compute nodes from a
    controller, with no credential on a node, and repairs them. It gives a
    table, JSON and Prometheus metrics.
  - |
    ``repair --unattended`` mends the allowed kinds of finding once they have
    stood still, and raises an alarm, with exit code 5, if there are too many.
fixes:
  - |
    ``audit``, ``explain`` and ``repair`` on a compute node no longer list the
    attachments of other hosts.
