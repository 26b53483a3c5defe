---
- name: Judge all four places
  run_once: true # noqa: run-once[task]
  delegate_to: localhost
  become: false
  check_mode: false
  block:
    - name: Merge the snapshots with Nova and Cinder
      ansible.builtin.command:
        argv: >-
          {{ computevol_on_controller
             + ['fleet', 'judge', computevol_dir]
             + ['--timeout', computevol_controller_timeout | string]
             + (['--textfile', computevol_textfile] if computevol_textfile else [])
             + (['--for-repair'] if computevol_for_repair | default(false) else []) }}
      register: computevol_judged
      changed_when: false
      failed_when: (computevol_dir ~ '/findings.json') is not file or computevol_judged.rc not in [0, 1, 4]

    - name: Note the findings
      ansible.builtin.set_fact:
        computevol_findings: "{{ lookup('file', computevol_dir ~ '/findings.json') | from_json }}"

    - name: Keep the findings
      ansible.builtin.copy:
        src: "{{ computevol_dir }}/findings.json"
        dest: "{{ computevol_json }}"
        mode: "0640"
      changed_when: false
      when: computevol_json | length > 0

    - name: Show the findings
      ansible.builtin.debug:
        msg: "{{ computevol_judged.stdout_lines + computevol_judged.stderr_lines }}"
  rescue:
    - name: Leave nothing behind
      ansible.builtin.import_tasks: end.yml

    - name: Stop
      ansible.builtin.fail:
        msg: The controller could not judge the fleet.
