---
- name: Mend what needs no host
  run_once: true # noqa: run-once[task]
  delegate_to: localhost
  become: false
  vars:
    computevol_anywhere: "{{ computevol_plan | rejectattr('host') | list }}"
    computevol_novas: "{{ item[0] == 'openstack' }}"
    computevol_cell: "{{ (computevol_anywhere | selectattr('argv', 'eq', item) | first).cell }}"
  ansible.builtin.command:
    argv: >-
      {{ (computevol_openstack_command if computevol_novas | bool
          else computevol_on_controller + ['--config-file', '/dev/stdin']) + item[1:] }}
    stdin: "{{ lookup('file', computevol_dir ~ '/' ~ computevol_cell ~ '.conf') if computevol_cell and not computevol_novas | bool else '' }}"
    expand_argument_vars: false
  loop: "{{ computevol_anywhere | map(attribute='argv') | unique | list }}"
  register: computevol_mended_here
  changed_when: true
  no_log: true
  ignore_errors: true # noqa: ignore-errors
  timeout: "{{ computevol_controller_timeout }}"
  when:
    - not ansible_check_mode
    - not computevol_too_many | bool
