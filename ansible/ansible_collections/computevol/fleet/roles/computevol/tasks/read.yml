---
- name: Read Cinder and every cell
  run_once: true # noqa: run-once[task]
  delegate_to: localhost
  become: false
  check_mode: false
  block:
    - name: Make a private folder on the controller
      ansible.builtin.tempfile:
        state: directory
        prefix: computevol-
      register: computevol_made
      changed_when: false

    - name: Write each node's questions
      ansible.builtin.command:
        argv: >-
          {{ computevol_on_controller
             + ['fleet', 'read', computevol_dir]
             + ['--timeout', computevol_controller_timeout | string, '--host']
             + ansible_play_hosts_all | map('extract', hostvars, 'computevol_name') | list }}
      register: computevol_read
      changed_when: false
      # What could not be read becomes a finding.
      failed_when: computevol_read.rc not in [0, 1]
