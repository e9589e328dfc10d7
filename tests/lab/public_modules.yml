---
- name: Keep what the public modules return
  hosts: "{{ target | default('localhost') }}"
  gather_facts: false
  tasks:
    - name: Read the host
      cpuserve.llm.host_facts:
      register: host_facts

    - name: Read the model
      cpuserve.llm.model_info:
        model: lab/tiny
        token: "{{ vllm_hf_token | default(omit) }}"
        download_env: "{{ vllm_download_env }}"
      register: model_info

    - name: Plan
      cpuserve.llm.plan:
        host: "{{ saved_facts | default(ansible_facts['cpuserve_host']) }}"
        model: "{{ saved_model | default(model_info.model) }}"
      register: plan

    - name: Write the results
      ansible.builtin.copy:
        content: "{{ {'host_facts': host_facts, 'model_info': model_info, 'plan': plan} | to_nice_json(indent=1) }}\n"
        dest: "{{ results_file }}"
        mode: "0644"
      delegate_to: localhost
      vars:
        ansible_python_interpreter: "{{ ansible_playbook_python }}"
