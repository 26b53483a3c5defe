---
- name: Audit the fleet
  ansible.builtin.import_playbook: audit.yml
  vars:
    computevol_for_repair: true

- name: Plan the repair
  hosts: "{{ computevol_hosts | default('compute') }}"
  gather_facts: false
  tasks:
    - name: Plan it
      ansible.builtin.import_role:
        name: computevol.fleet.computevol
        tasks_from: plan

- name: Repair on each node
  hosts: "{{ computevol_hosts | default('compute') }}"
  gather_facts: false
  strategy: free # noqa: run-once[play]
  tasks:
    - name: Run its commands
      ansible.builtin.import_role:
        name: computevol.fleet.computevol
        tasks_from: mend_node

- name: Repair on the controller
  hosts: "{{ computevol_hosts | default('compute') }}"
  gather_facts: false
  tasks:
    - name: Run its commands
      ansible.builtin.import_role:
        name: computevol.fleet.computevol
        tasks_from: mend_controller

    - name: Tidy up
      ansible.builtin.import_role:
        name: computevol.fleet.computevol
        tasks_from: end

    - name: Report
      ansible.builtin.import_role:
        name: computevol.fleet.computevol
        tasks_from: report
