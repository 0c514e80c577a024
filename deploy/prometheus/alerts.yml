groups:
  - name: warpwatch
    rules:
      - alert: WarpwatchIdleAllocation
        # Five minutes' grace cover a job that wakes briefly, and a restart of the server. A tenth is a MIG slice.
        expr: >-
          avg_over_time((warpwatch_workflow_unused_gpus{workflow!="(other)"} + warpwatch_workflow_hung_gpus)[1h:1m])
          and count_over_time((warpwatch_workflow_unused_gpus + warpwatch_workflow_hung_gpus >= 0.1)[1h:1m]) >= 55
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.workflow }} has held {{ $value | printf "%.1f" }} unused or hung GPUs for an hour'
          description: The workflow's page shows which jobs and ranks are idle.

      - alert: WarpwatchSilentHost
        expr: time() - warpwatch_host_last_seen_timestamp_seconds{state="silent"}
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.host }} has sent nothing for {{ $value | humanizeDuration }}'
          description: Check the host, and run `warpwatch doctor` on it.

      - alert: WarpwatchFailedCollector
        expr: warpwatch_host_last_seen_timestamp_seconds{state="failed"}
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A collector on {{ $labels.host }} has failed
          description: '`warpwatch hosts` gives the cause and the remedy.'

      - alert: WarpwatchXid
        # 13, 31, 43 and 45 usually come from a job's own fault or from killing it.
        expr: time() - warpwatch_xid_timestamp_seconds{code!~"13|31|43|45"} < 3600
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.gpu }} on {{ $labels.host }} reported Xid {{ $labels.code }}'
          description: Look the code up in NVIDIA's Xid catalogue, and consider draining the host.

      - alert: WarpwatchDown
        expr: absent(warpwatch_minute_timestamp_seconds)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Prometheus gets no metrics from the warpwatch server
          description: No other warpwatch alert can fire. Check the server, and the token that Prometheus sends.
