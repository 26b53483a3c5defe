---
- name: Mend what is this node's
  vars:
    computevol_mine: "{{ computevol_plan | selectattr('host', 'eq', computevol_name) | list }}"
  when:
    - not ansible_check_mode
    - not computevol_too_many | bool
    - computevol_mine | length > 0
  become: "{{ computevol_node_become }}"
  ignore_unreachable: true
  ignore_errors: true # noqa: ignore-errors
  block:
    - name: Bring the bundle
      ansible.builtin.import_tasks: copy.yml
      timeout: "{{ computevol_limit }}"

    - name: Run the node's commands
      ansible.builtin.command:
        argv: >-
          {{ computevol_on_node + ['--config-file', '/dev/stdin'] + item[1:]
             + ['--timeout', computevol_node_timeout | string] }}
        stdin: |
          {{ computevol_credentials }}
          {{ lookup('file', computevol_dir ~ '/' ~ computevol_mine[0].cell ~ '.conf') if computevol_mine[0].cell else '' }}
        expand_argument_vars: false
      loop: "{{ computevol_mine | map(attribute='argv') | unique | list }}"
      register: computevol_mended
      changed_when: true
      no_log: true
      # repair audits, plans and mends, and each has the node's timeout.
      timeout: "{{ 3 * computevol_limit | int }}"
      when: computevol_copied.dest is defined

    - name: Tidy up
      ansible.builtin.import_tasks: remove.yml
      timeout: "{{ computevol_limit }}"
