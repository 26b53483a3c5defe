---
- name: Note Nova's name for each node
  ansible.builtin.set_fact:
    computevol_name: "{{ computevol_host }}"
