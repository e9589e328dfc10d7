---
# A fleet gateway also reads vllm_api_keys, vllm_cors_origins, vllm_gateway_extra_config, vllm_gateway_memory and
# vllm_allow_downtime, and the vllm role's TLS, overflow, metrics and firewall variables.
argument_specs:
  main:
    short_description: Put one endpoint in front of the hosts that the vllm role has deployed in this run or an earlier one
    options: &options
      vllm_gateway_hosts:
        type: str
        default: "{{ vllm_hosts | default('vllm') }}"
        description: The inventory pattern of the hosts behind this gateway.
      vllm_gateway_removed_hosts:
        type: list
        elements: str
        default: []
        description: Hosts and other gateways that this gateway must forget, such as one that is gone before it could be removed.
      vllm_gateway_bind_address:
        type: str
        default: "{{ vllm_bind_address | default('127.0.0.1') }}"
        description: The IP address that clients connect to.
      vllm_gateway_port:
        type: int
        default: "{{ vllm_port | default(8000) }}"
        description: The port that clients connect to. On a host that runs vLLM too, it must differ from vllm_port.
      vllm_gateway_metrics_port:
        type: raw
        default: "{{ vllm_metrics_port | default(none) }}"
        description: The port of its metrics. On a host that runs vLLM too, it must differ from vllm_metrics_port.
      vllm_gateway_floating_address:
        type: str
        description: A free IP address in the gateways' network. One of them holds it, and another takes it if that fails.
      vllm_gateway_peer_port:
        type: int
        default: 10443
        description: The port on which gateways of the same hosts share conversations and teams' counts, over TLS.
      vllm_gateway_ca:
        type: str
        description: As PEM text, the authority that signed the hosts' certificates.
      vllm_gateway_state:
        type: str
        choices: [present, absent]
        default: present
        description: Whether the fleet gateway should exist.
  plan:
    short_description: Check a fleet gateway's settings against its hosts' plans, changing nothing
    options: *options
  credentials:
    short_description: Give a deployed fleet gateway its new keys and authority, ahead of a rollout
    options: *options
