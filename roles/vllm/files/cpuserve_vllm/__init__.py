"""What cpuserve.llm runs inside vLLM: patches, which vLLM loads as plugins, and a self-test."""
