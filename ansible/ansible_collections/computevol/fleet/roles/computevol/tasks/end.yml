---
- name: Remove the controller's folder
  run_once: true # noqa: run-once[task]
  delegate_to: localhost
  become: false
  check_mode: false
  ansible.builtin.file:
    path: "{{ computevol_dir }}"
    state: absent
  changed_when: false
