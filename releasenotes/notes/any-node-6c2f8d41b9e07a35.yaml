---
features:
  - |
    computevol runs on Python 3.9 and later, with OpenStack's libraries from
    Yoga on. ``tools/bundle`` builds one file that runs on nova-compute's own
    Python, with nothing installed.
fixes:
  - |
    ``[cinder] tls_min_version`` and ``tls_ciphers`` take effect.
  - |
    libvirt can be reached over TCP with SASL, and may speak another language.
  - |
    With no ``my_ip``, the connector has the address that Nova would use.
  - |
    ``fixed_key`` serves only the volumes that Cinder made with it.
