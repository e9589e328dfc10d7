---
# A site's own playbook, with the collection's roles among its other work.
- name: Set up the model servers
  hosts: vllm
  become: true
  gather_facts: false
  vars:
    vllm_before_restart: hooks/begin_maintenance.yml
    vllm_after_restart: hooks/end_maintenance.yml
    vllm_models_dir: /srv/models
    vllm_unit_overrides:
      Service:
        Nice: 5
  pre_tasks:
    - name: Make the folder that the site's monitoring agent watches
      ansible.builtin.file:
        path: /var/lib/maintenance
        state: directory
        mode: "0755"
  roles:
    - cpuserve.llm.vllm

- name: Set up one address for all of them
  hosts: vllm_gateway
  become: true
  gather_facts: false
  roles:
    - cpuserve.llm.vllm_gateway
