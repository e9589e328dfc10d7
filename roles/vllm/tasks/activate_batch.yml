---
- name: Activate the hosts of this batch
  ansible.builtin.include_tasks: activate_host.yml
  when: inventory_hostname in __vllm_batch
