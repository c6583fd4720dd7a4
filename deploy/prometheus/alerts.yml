# Alert rules for Tenuto. They take each job for one cluster, whose name begins with "tenuto".
groups:
  - name: tenuto-nodes
    rules:
      - alert: TenutoDown
        expr: up{job=~"tenuto.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: TenutoNotReady
        expr: tenuto_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not ready. Its /ready says why."
      - alert: TenutoShardsWithoutNode
        expr: max by (job) (tenuto_shards) - sum by (job) (numshards_gauge) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} shards have no node that Prometheus reaches. Run: tenuto cluster nodes"
      - alert: TenutoCallsFail
        expr: sum by (job) (rate(cadence_errors[5m])) / sum by (job) (rate(cadence_requests[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls fail by the server's fault. See its log."
      - alert: TenutoCallsAreRefused
        expr: sum by (job, domain) (rate(cadence_errors_service_busy[5m])) / sum by (job, domain) (rate(cadence_requests[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls of {{ $labels.domain }} are refused, for load or by its rate limit."
      - alert: TenutoCallsAreSlow
        expr: histogram_quantile(0.95, sum by (job, le) (rate(cadence_latency_bucket{waits="false"}[5m]))) > 1.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "One call in twenty takes over {{ $value | humanizeDuration }}."
      - alert: TenutoStoreFails
        expr: sum by (job, instance) (rate(persistence_errors[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The store keeps failing {{ $labels.instance }}. Its log has the cause."
      - alert: TenutoCommitsAreSlow
        expr: histogram_quantile(0.95, sum by (job, instance, le) (rate(persistence_latency_bucket{operation="commit"}[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One commit in twenty of {{ $labels.instance }} takes over {{ $value | humanizeDuration }}."
      - alert: TenutoTimersAreLate
        expr: histogram_quantile(0.95, sum by (job, instance, le) (rate(tenuto_wakeup_delay_seconds_bucket[5m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Timers on {{ $labels.instance }} are {{ $value | humanizeDuration }} late."

  - name: tenuto-workflows
    rules:
      - alert: TenutoTasksWait
        expr: max by (job, domain, tasklist, tasklistType) (tenuto_task_backlog_age_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A task of {{ $labels.domain }}/{{ $labels.tasklist }} has waited {{ $value | humanizeDuration }}. Its workers are missing or too few."
      - alert: TenutoDecisionsFail
        expr: sum by (job, domain, workflowType) (rate(failed_decisions[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Runs of {{ $labels.workflowType }} in {{ $labels.domain }} are blocked. Run: tenuto workflow attention"
      - alert: TenutoWorkflowsFail
        expr: sum by (job, domain, workflowType) (rate(workflow_failed[15m]) + rate(workflow_timeout[15m])) / sum by (job, domain, workflowType) (rate(workflow_failed[15m]) + rate(workflow_timeout[15m]) + rate(workflow_success[15m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the runs of {{ $labels.workflowType }} in {{ $labels.domain }} fail or time out."
      - alert: TenutoCanaryIsSilent
        expr: time() - max by (domain, case) (tenuto_canary_last_pass_timestamp_seconds) > 900
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.case }} has not passed for {{ $value | humanizeDuration }}."

  - name: tenuto-copies
    rules:
      - alert: TenutoReplicationLags
        expr: max by (job, target_cluster) (tenuto_replication_lag_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.target_cluster }} is {{ $value | humanizeDuration }} behind. Run: tenuto cluster replication"
      - alert: TenutoReplicationFails
        expr: max by (job, target_cluster) (tenuto_replication_trouble) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Changes do not reach {{ $labels.target_cluster }}. Run: tenuto cluster replication"
      - alert: TenutoDeadLetters
        expr: max by (job, source_cluster) (replication_dlq_size) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} changes from {{ $labels.source_cluster }} could not be applied. Run: tenuto admin dlq read"
      - alert: TenutoArchivalLags
        expr: max by (job, domain) (tenuto_archive_backlog_age_seconds) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A run of {{ $labels.domain }} has waited {{ $value | humanizeDuration }} to be archived, and cannot expire until it is."
      - alert: TenutoSearchIndexLags
        expr: max by (job) (tenuto_index_backlog_age_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The search index is {{ $value | humanizeDuration }} behind."
