---
vllm_services:
  chat:
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    served_names: [chat]
  embed:
    model: sentence-transformers/all-MiniLM-L6-v2
    served_names: [embedder]
    cores: shared
  rerank:
    model: cross-encoder/ms-marco-MiniLM-L6-v2
    served_names: [reranker]
    workload: reranking
    cores: shared

vllm_bind_address: 0.0.0.0
vllm_metrics_port: 9400
vllm_cors_origins: [https://intranet.example.org]
# Keep your own keys in Ansible Vault.
vllm_api_keys:
  ops: "{{ lookup('ansible.builtin.env', 'OPS_KEY') }}"
  support:
    key: "{{ lookup('ansible.builtin.env', 'SUPPORT_KEY') }}"
    requests_at_once: 8
  search:
    key: "{{ lookup('ansible.builtin.env', 'SEARCH_KEY') }}"
    models: [embedder, reranker]
  reports:
    key: "{{ lookup('ansible.builtin.env', 'REPORTS_KEY') }}"
    requests_per_minute: 12
    requests_at_once: 1
    priority: batch
