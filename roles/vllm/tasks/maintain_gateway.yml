---
- name: Ask this fleet gateway and the others what they serve
  cpuserve.llm._serving:
  loop: "{{ [inventory_hostname] + __vllm_due.successors | intersect(groups['all']) }}"
  delegate_to: "{{ item }}"
  ignore_unreachable: true
  # Or Ansible would end the play all the same, and with exit status 0.
  any_errors_fatal: false
  register: __vllm_successors

- name: Count whether one of them can do this one's work
  cpuserve.llm._maintenance:
    step: count
    own: "{{ __vllm_successors.results[0] }}"
    successors: "{{ dict(__vllm_successors.results[1:] | map(attribute='item') | zip(__vllm_successors.results[1:])) }}"
  when: not vllm_allow_downtime | bool

- name: Begin the hand-over
  ansible.builtin.include_role:
    name: cpuserve.llm.vllm_gateway
    tasks_from: hand_over
  vars:
    __vllm_gateway_handing_over: true
