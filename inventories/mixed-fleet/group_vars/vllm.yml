---
vllm_model: meta-llama/Llama-3.2-3B-Instruct
vllm_hf_token: "{{ lookup('ansible.builtin.env', 'HF_TOKEN') }}"
# Clients ask for this name, so the model behind it can change.
vllm_served_names: [assistant]
vllm_max_unavailable: 25%

vllm_workload: support
vllm_custom_workloads:
  support:
    isl: 1200 # tokens in a typical first prompt
    osl: 200 # tokens in a typical answer
    shared_prefix_tokens: 1024 # the system message that every prompt begins with
    turns: 4 # turns in a typical conversation
