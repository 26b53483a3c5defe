---
# With this, a task's input is not written to the node's disk.
ansible_pipelining: true

computevol_dir: "{{ computevol_made.path }}"
computevol_on_controller: >-
  {{ computevol_controller_command
     + ['--config-file'] | product(computevol_controller_config_files) | flatten }}
computevol_on_node: >-
  {{ computevol_node_python + [computevol_node_made.path ~ '/computevol.pyz']
     + ['--config-file'] | product(computevol_node_config_files) | flatten }}
computevol_limit: "{{ computevol_node_timeout | int + 30 }}"
