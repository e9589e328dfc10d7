---
# The file is chosen by name, so that a batch which takes nothing out shows no skipped tasks.
- name: Activate, under a reservation if the batch takes capacity out
  ansible.builtin.include_tasks: >-
    {{ 'activate_reserved.yml' if __vllm_watch.leaving and not ansible_check_mode else 'activate_now.yml' }}
