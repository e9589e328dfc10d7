---
- name: Turn a launch command of your own into variables, changing no host
  hosts: localhost
  strategy: linear
  gather_facts: false
  become: false
  tasks:
    - name: Migrate
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm
        tasks_from: migrate
