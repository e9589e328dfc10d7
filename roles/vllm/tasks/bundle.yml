---
- name: Gather the wheels and the models
  cpuserve.llm._bundle:
    variables: "{{ __vllm_variables }}"
    platforms: "{{ vllm_bundle_platforms }}"
  throttle: 1
