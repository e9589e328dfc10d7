---
- name: End the host's reservation
  cpuserve.llm._reservation:
    state: released
  when: __vllm_reserved is defined and __vllm_reserved is not skipped
