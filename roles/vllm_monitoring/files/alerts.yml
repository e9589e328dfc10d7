---
# Managed by cpuserve.llm. The series named cpuserve:* are each host's plan, from the files beside this one.
groups:
  - name: cpuserve
    rules:
      - alert: VllmReplicaDown
        expr: up{cpuserve="replica"} == 0 and on (host, replica) cpuserve:in_service == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.replica }} on {{ $labels.host }} has not answered for 10 minutes."
          action: Run the status playbook for the cause. The deploy playbook starts it again.

      - alert: VllmGatewayDown
        expr: up{cpuserve=~"gateway|fleet-gateway"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.cpuserve }} on {{ $labels.host }} does not answer."
          action: Check that the host is up, and read journalctl -u cpuserve-{{ $labels.cpuserve }} there.

      - alert: VllmRestartLoop
        expr: increase(cpuserve_restarts_total[30m]) > 2.5
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.replica }} on {{ $labels.host }} has restarted 3 times or more in 30 minutes."
          action: Read journalctl -u cpuserve-vllm-{{ $labels.replica }} and /var/log/cpuserve there. If a change preceded it, run rollback.

      - alert: VllmCacheNearlyFull
        expr: avg_over_time(vllm:kv_cache_usage_perc{cpuserve="replica"}[5m]) > on (host, replica) cpuserve:kv_nearly_full_share
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The KV cache of {{ $labels.replica }} on {{ $labels.host }} has little room for another request."
          action: Apply the cache size that the status playbook recommends, or lower vllm_concurrency.

      - alert: VllmPreemptions
        expr: increase(vllm:num_preemptions_total{cpuserve="replica"}[10m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.replica }} on {{ $labels.host }} runs out of cache, and computes requests twice."
          action: Requests are longer than planned. Apply what the status playbook recommends.

      - alert: VllmQueueWait
        expr: >-
          haproxy_backend_queue_time_average_seconds{cpuserve!=""} > on (host, cpuserve) group_left cpuserve:long_wait_seconds
          and haproxy_backend_current_queue > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Requests for {{ $labels.proxy }} on {{ $labels.host }} wait for over a quarter of vllm_queue_timeout."
          action: Bring drained replicas back or add hosts. Raise vllm_concurrency only if benchmark shows spare speed.

      - alert: VllmRejections
        expr: >-
          (
            rate(haproxy_backend_requests_denied_total{cpuserve!=""}[5m])
            + ignoring (code) rate(haproxy_backend_http_responses_total{code="5xx", proxy=~"(service|model)-.+"}[5m])
          ) / rate(haproxy_backend_sessions_total[5m]) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the requests for {{ $labels.proxy }} on {{ $labels.host }} are turned away or fail."
          action: Run the status playbook. If all replicas are up, add hosts, or raise vllm_queue_length for bursts.

      - alert: VllmPrefixHitsFalling
        expr: >-
          rate(vllm:prefix_cache_hits_total{cpuserve="replica"}[15m]) / (rate(vllm:prefix_cache_queries_total[15m]) > 1)
          < on (host, replica) 0.5 * max by (host, replica) (
            cpuserve:planned_prefix_hit_share
            or rate(vllm:prefix_cache_hits_total{cpuserve="replica"}[6h]) / rate(vllm:prefix_cache_queries_total[6h]) > 0.2
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Prefix hits of {{ $labels.replica }} on {{ $labels.host }} are under half of what is planned or usual."
          action: Look for a changing text, such as a date, early in the prompts. Otherwise raise vllm_kv_cache_space.

      - alert: VllmMemoryNearLimit
        expr: cpuserve_memory_bytes > on (host, replica) cpuserve:memory_near_limit_bytes
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.replica }} on {{ $labels.host }} is halfway from its planned memory to the limit that kills it."
          action: Run the restart playbook. If it comes back, lower vllm_concurrency or --max-num-batched-tokens.

      - alert: VllmUsageUnknown
        expr: up{cpuserve="usage"} == 0 and on (host) up{cpuserve="gateway"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Memory and restarts on {{ $labels.host }} are not reported, so their alerts cannot fire."
          action: Run the deploy playbook, and read journalctl -u cpuserve-exporter there.
