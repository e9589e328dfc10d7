---
- name: Deploy
  ansible.builtin.import_playbook: cpuserve.llm.deploy
