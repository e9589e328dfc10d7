---
- name: Read the hardware
  cpuserve.llm.host_facts:
  register: __vllm_observed
  when: __vllm_connects

- name: Read what is installed and free
  cpuserve.llm._survey:
    models: "{{ __vllm_named_models }}"
    adapters: "{{ __vllm_named_adapters }}"
    models_dir: "{{ vllm_models_dir }}"
    existing_path: "{{ vllm_existing_path }}"
    disk_cache_dirs: "{{ [vllm_disk_cache_dir] + __vllm_own_settings | selectattr('disk_cache_dir', 'defined') | map(attribute='disk_cache_dir') }}"
    rollback_to: "{{ vllm_rollback_to | default('', true) | string | trim if __vllm_intent == 'rollback' else omit }}"
  register: __vllm_survey
  when: __vllm_connects
