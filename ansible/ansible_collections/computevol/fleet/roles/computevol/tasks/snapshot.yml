---
- name: Ask the node, which may be down or hung
  when: (computevol_dir ~ '/' ~ computevol_name ~ '.questions') is file
  check_mode: false
  block:
    - name: Work on the node
      become: "{{ computevol_node_become }}"
      timeout: "{{ computevol_limit }}"
      ignore_unreachable: true
      ignore_errors: true # noqa: ignore-errors
      block:
        - name: Bring the bundle
          ansible.builtin.import_tasks: copy.yml

        - name: Take the snapshot
          ansible.builtin.command:
            argv: >-
              {{ computevol_on_node
                 + ['fleet', 'snapshot', '/dev/stdin']
                 + ['--timeout', computevol_node_timeout | string] }}
            stdin: "{{ lookup('file', computevol_dir ~ '/' ~ computevol_name ~ '.questions') | string }}"
          register: computevol_snapshot
          changed_when: false
          when: computevol_copied.dest is defined

        - name: Tidy up
          ansible.builtin.import_tasks: remove.yml

    - name: Keep the snapshot, or why there is none
      delegate_to: localhost
      become: false
      vars:
        computevol_answered: "{{ computevol_snapshot.rc | default(1) == 0 }}"
        computevol_why: >-
          {{ computevol_snapshot.stderr | default('', true)
             or [computevol_node_made, computevol_copied, computevol_snapshot]
             | selectattr('msg', 'defined') | map(attribute='msg') | first | default('') }}
      ansible.builtin.copy:
        content: "{{ computevol_snapshot.stdout if computevol_answered | bool else computevol_why }}"
        dest: "{{ computevol_dir }}/{{ computevol_name }}.{{ 'answers' if computevol_answered | bool else 'error' }}"
        mode: "0600"
      changed_when: false
