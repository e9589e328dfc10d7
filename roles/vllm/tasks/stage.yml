---
- name: Stage what the host lacks
  when: __vllm_plan.stage is defined
  block:
    - name: Install the compiler and libraries that vLLM needs at run time
      ansible.builtin.include_role:
        name: cpuserve.llm.vllm_gateway
        tasks_from: packages
      vars:
        __vllm_gateway_packages: "{{ __vllm_plan.stage.packages + __vllm_survey.missing_gateway_packages }}"
        __vllm_gateway_survey: "{{ __vllm_survey }}"

    - name: Create the engines' user
      ansible.builtin.user:
        name: cpuserve
        system: true
        shell: /usr/sbin/nologin
        home: /nonexistent
        create_home: false
      when: __vllm_plan.stage.user

    - name: Install vLLM
      cpuserve.llm._runtime:
        runtime: "{{ __vllm_plan.stage.runtime }}"
        variables: "{{ __vllm_variables }}"
      when: __vllm_plan.stage.runtime is not none

    - name: Fetch the models
      cpuserve.llm._model_files:
        model: "{{ item }}"
        token: "{{ vllm_hf_token }}"
        download_env: "{{ vllm_download_env }}"
      loop: "{{ __vllm_plan.stage.models | default([]) }}"
      loop_control:
        label: "{{ item.name }}"

    - name: Store the configuration
      cpuserve.llm._configuration:
        configuration: "{{ __vllm_plan.stage.configuration }}"
        variables: "{{ __vllm_variables }}"
      when: __vllm_plan.config not in __vllm_survey.intact
