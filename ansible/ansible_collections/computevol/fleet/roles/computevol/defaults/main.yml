---
# The file that tools/bundle builds, on the machine that runs Ansible.
computevol_bundle: /usr/local/lib/computevol.pyz

# The controller is the machine that runs Ansible. Its config files give
# Cinder's admin and [api_database] connection.
computevol_controller_command: [python3, "{{ computevol_bundle }}"]
computevol_controller_config_files: [/etc/nova/nova.conf]
computevol_controller_timeout: 1800
# Where to keep the findings as JSON, and the metrics. Empty: nowhere.
computevol_json: ""
computevol_textfile: ""

# Nova's name for the node.
computevol_host: "{{ inventory_hostname }}"
# The Python of nova-compute, with whatever leads into its container.
computevol_node_python: [/usr/bin/python3]
computevol_node_config_files: [/etc/nova/nova.conf]
# Where the bundle lies during the run. That Python must see the same path.
computevol_node_tmp: /run
computevol_node_become: true
# The seconds for each command on a node. Ansible leaves it 30 later.
computevol_node_timeout: 60

# For repair: config text with [cinder] and [service_user], for nodes whose
# own files lack them. Keep it in a vault.
computevol_credentials: ""
# With more commands than this, repair runs none.
computevol_max_commands: 50
# Such as [openstack, --os-cloud, admin]. Empty: Nova's own commands, such as
# a hard reboot, are left to you.
computevol_openstack_command: []
