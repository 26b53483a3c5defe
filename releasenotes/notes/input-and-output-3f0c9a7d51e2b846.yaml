---
upgrade:
  - |
    Each size and count that computevol takes in has a limit, which the page
    "Limits" gives. A path in the configuration that can never serve, or a
    number outside its option's range, is a usage error that names the option.
    ``BlockDeviceMapping.from_dict`` refuses a value of the wrong type.
security:
  - |
    Text from users, Cinder, Nova and libvirt cannot control a terminal, forge a
    line of the log, or be a formula in CSV. JSON and YAML hold it exactly.
fixes:
  - |
    A full log disk, and a full or closed standard output, print no traceback.
