---
- name: Read the fleet gateways' status
  hosts: "{{ 'vllm_gateway' if 'vllm_gateway' in groups else '!all' }}"
  strategy: linear
  gather_facts: false
  become: true
  tasks:
    - name: Status
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm_gateway
        tasks_from: status

- name: Read the fleet's status, changing nothing
  hosts: "{{ lookup('cpuserve.llm._hosts', vllm_hosts | default('vllm')) }}"
  strategy: linear
  gather_facts: false
  become: true
  vars:
    __vllm_playbook: status
  tasks:
    - name: Status
      ansible.builtin.import_role:
        name: cpuserve.llm.vllm
        tasks_from: status

- name: Judge the fleet gateways
  hosts: "{{ 'vllm_gateway' if 'vllm_gateway' in groups else '!all' }}"
  strategy: linear
  gather_facts: false
  tasks:
    - name: Fail a fleet gateway that has a problem, or has drifted
      ansible.builtin.fail:
        msg: "{{ inventory_hostname }}: {{ __vllm_troubles | join(' ') }}"
      vars:
        __vllm_holders: >-
          {{ lookup('cpuserve.llm._results', '__vllm_gateway_status', hosts=ansible_play_hosts_all, keys=['holds']).values()
             | select('eq', {'holds': __vllm_gateway_status.holds or 'nothing'}) | list | length }}
        __vllm_troubles: >-
          {{ __vllm_gateway_status.report.problems + __vllm_gateway_status.report.drift
             + ['Another gateway holds the floating address too. Let VRRP pass between them.'] * (__vllm_holders | int > 1) }}
      when: __vllm_troubles | length > 0
