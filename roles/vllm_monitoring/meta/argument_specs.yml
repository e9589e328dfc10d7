---
argument_specs:
  main:
    short_description: Write scrape targets, alert rules and a dashboard for the deployed hosts and fleet gateways of a play
    options:
      vllm_monitoring_dir:
        type: str
        description: The folder to write to. With it set for both groups, every playbook that changes them keeps it current.
      vllm_monitoring_host:
        type: str
        default: localhost
        description: The inventory host that has that folder, such as the Prometheus server. Only there is root used.
