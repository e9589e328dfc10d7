---
- name: Forget which machines are done, so that the next run starts afresh
  cpuserve.llm._maintenance:
    step: forget
    variables: "{{ __vllm_maintenance }}"
  when: not ansible_check_mode
