---
- name: Make a private folder on the node
  ansible.builtin.tempfile:
    state: directory
    path: "{{ computevol_node_tmp }}"
    prefix: computevol-
  register: computevol_node_made
  changed_when: false

- name: Copy the bundle there
  ansible.builtin.copy:
    src: "{{ computevol_bundle }}"
    dest: "{{ computevol_node_made.path }}/computevol.pyz"
    mode: "0400"
  register: computevol_copied
  changed_when: false
  when: computevol_node_made is succeeded and computevol_node_made.path is defined
