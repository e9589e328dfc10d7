---
# ansible-playbook -i inventories/company cpuserve.llm.deploy
# Chat, embeddings and reranking on one host, for three teams. docs/teams.md explains it.
vllm:
  hosts:
    llm-1.example.com:
