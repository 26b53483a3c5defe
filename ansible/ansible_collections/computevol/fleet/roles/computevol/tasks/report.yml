---
- name: Refuse to mend so much
  run_once: true # noqa: run-once[task]
  ansible.builtin.fail:
    msg: >-
      There are {{ computevol_plan | length }} commands, more than
      computevol_max_commands, so something else may be wrong. None was run.
  when: computevol_too_many | bool

# The tasks that held the credentials show nothing, so this one speaks for them.
- name: Say how each command ended
  vars:
    computevol_first: "{{ inventory_hostname == ansible_play_hosts[0] }}"
    computevol_results: >-
      {{ computevol_mended.results | default([])
         + (computevol_mended_here.results | default([]) if computevol_first | bool else []) }}
    computevol_result: "{{ computevol_results[item] }}"
  ansible.builtin.debug:
    msg:
      command: "{{ computevol_result.item | join(' ') }}"
      exit_code: "{{ computevol_result.rc | default('unknown: the node did not answer') }}"
      said: "{{ computevol_result.stdout_lines | default([]) + computevol_result.stderr_lines | default([]) }}"
  loop: "{{ range(computevol_results | length) | list }}"
  failed_when: computevol_result.rc | default(1) != 0
  when: not ansible_check_mode
