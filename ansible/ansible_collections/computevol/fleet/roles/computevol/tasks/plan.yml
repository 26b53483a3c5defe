---
- name: Choose the commands
  run_once: true # noqa: run-once[task]
  block:
    - name: Take those that need no condition, and whose host was read
      vars:
        computevol_blind: >-
          {{ computevol_findings | selectattr('finding', 'eq', 'unreadable')
             | rejectattr('instance_id') | map(attribute='host') | select | list }}
        computevol_names: "{{ ansible_play_hosts_all | map('extract', hostvars, 'computevol_name') | list }}"
        computevol_programs: "{{ ['computevol'] + (['openstack'] if computevol_openstack_command else []) }}"
      ansible.builtin.set_fact:
        computevol_plan: >-
          {{ computevol_findings | selectattr('argv')
             | selectattr('argv.0', 'in', computevol_programs)
             | selectattr('host', 'in', computevol_names | difference(computevol_blind) + [none])
             | list }}

    - name: Say what is left to a person
      ansible.builtin.debug:
        msg: "{{ item.message }}. Run on {{ item.host or 'any machine' }}: {{ item.next_command }}"
      loop: "{{ computevol_findings | reject('in', computevol_plan) | list }}"
      loop_control:
        label: "{{ item.finding }} {{ item.volume_id or item.host }}"

    - name: Say what is to be run
      ansible.builtin.debug:
        msg: "On {{ item.host or 'the controller' }}: {{ item.argv | join(' ') }}"
      loop: "{{ computevol_plan }}"
      loop_control:
        label: "{{ item.finding }} {{ item.volume_id }}"
      changed_when: ansible_check_mode

    - name: Decide whether to go on
      ansible.builtin.set_fact:
        computevol_too_many: "{{ computevol_plan | length > computevol_max_commands | int }}"
