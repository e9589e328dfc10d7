---
namespace: cpuserve
name: llm
version: 0.2.0
readme: README.md
authors:
  - The cpuserve.llm maintainers
description: Size, deploy and prove tuned vLLM on fleets of CPU servers.
license:
  - GPL-3.0-or-later
tags: [ai, application, infrastructure, linux, llm, vllm]
dependencies: {}
repository: ""
build_ignore:
  - .*
  - "*.tar.gz"
  - Makefile
  - extensions
  - packages/*/tests
  - pyproject.toml
  - requirements-dev.*
  - tests
  - vllm-report
