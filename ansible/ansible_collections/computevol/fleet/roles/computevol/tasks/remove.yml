---
- name: Remove the bundle
  ansible.builtin.file:
    path: "{{ computevol_node_made.path }}"
    state: absent
  changed_when: false
  when: computevol_node_made.path is defined
