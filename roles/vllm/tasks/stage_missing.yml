---
- name: Create the replicas' user
  ansible.builtin.user:
    name: cpuserve
    system: true
    shell: /usr/sbin/nologin
    home: /nonexistent
    create_home: false
  when: __vllm_plan.stage.user

- name: Install the engines
  cpuserve.llm._installation:
    installation: "{{ item }}"
    checksums: "{{ __vllm_history.checksums }}"
    variables: "{{ __vllm_variables }}"
  loop: "{{ __vllm_plan.stage.installations }}"
  loop_control:
    label: "{{ item.title }}"

- name: Fetch the models
  cpuserve.llm._model_files:
    download: "{{ item }}"
    token: "{{ vllm_hf_token }}"
    download_env: "{{ vllm_download_env }}"
  loop: "{{ __vllm_plan.stage.models }}"
  loop_control:
    label: "{{ item.model.name }}"

- name: Try the weight formats that were asked for
  cpuserve.llm._trial:
    trial: "{{ item }}"
  loop: "{{ __vllm_plan.stage.trials }}"
  loop_control:
    label: "{{ item.service }}"
  when: not ansible_check_mode

- name: Time the engine's kernels, while the host serves nobody yet
  cpuserve.llm._calibration:
    planned: "{{ __vllm_plan }}"
  register: __vllm_calibration
  when: __vllm_survey.record is none and not ansible_check_mode

- name: Hold the gateway's limit to the latency targets at that speed
  ansible.builtin.include_tasks: replan.yml
  when: __vllm_calibration.outdates_the_plan | default(false)

- name: Store the configuration
  cpuserve.llm._configuration:
    configuration: "{{ __vllm_plan.stage.configuration }}"
    variables: "{{ __vllm_variables }}"
  when: __vllm_plan.config not in __vllm_survey.intact
