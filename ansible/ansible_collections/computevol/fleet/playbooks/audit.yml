---
- name: Read the cloud's records
  hosts: "{{ computevol_hosts | default('compute') }}"
  gather_facts: false
  tasks:
    - name: Name the nodes
      ansible.builtin.import_role:
        name: computevol.fleet.computevol
        tasks_from: name

    - name: Read them
      ansible.builtin.import_role:
        name: computevol.fleet.computevol
        tasks_from: read

- name: Take each node's snapshot
  hosts: "{{ computevol_hosts | default('compute') }}"
  gather_facts: false
  strategy: free # noqa: run-once[play]
  tasks:
    - name: Take it
      ansible.builtin.import_role:
        name: computevol.fleet.computevol
        tasks_from: snapshot

- name: Judge the fleet
  hosts: "{{ computevol_hosts | default('compute') }}"
  gather_facts: false
  tasks:
    - name: Judge it
      ansible.builtin.import_role:
        name: computevol.fleet.computevol
        tasks_from: judge

    - name: Tidy up
      ansible.builtin.import_role:
        name: computevol.fleet.computevol
        tasks_from: end
      when: not computevol_for_repair | default(false)
