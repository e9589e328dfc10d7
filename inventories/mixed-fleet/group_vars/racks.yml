---
# The large hosts also serve embeddings. The chat model gets the cores that are left.
vllm_services:
  chat: {}
  embed:
    model: sentence-transformers/all-MiniLM-L6-v2
    workload: embedding
    cores: 4
