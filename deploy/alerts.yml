# Prometheus alert rules for `phasetop export`. List this file under rule_files.
groups:
  - name: phasetop
    rules:
      - alert: PhasetopAbsent
        expr: absent(phasetop_targets)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "phasetop is not being scraped, so none of its other alerts can fire."
      - alert: PhasetopWatchesNothing
        expr: phasetop_targets == 0 or phasetop_fleet_incomplete == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "phasetop has found no server, or more than it reads."
      - alert: PhasetopNotRecording
        expr: phasetop_recording == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "phasetop cannot write its recording. Check the disk."
      - alert: LlmServerLost
        expr: phasetop_lost == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.target }} does not answer, or has stopped giving figures."
      - alert: LlmServerCritical
        expr: phasetop_finding{severity="critical"} == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.target }}: {{ $labels.id }}. Run phasetop explain {{ $labels.id }}."
      - alert: LlmServerSlow
        expr: phasetop_finding{severity="warning"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.target }}: {{ $labels.id }}. Run phasetop explain {{ $labels.id }}."
      - alert: LlmServerOdd
        expr: phasetop_odd == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.target }} stands out from the other servers of its model."
      - alert: LlmRequestsFail
        expr: rate(phasetop_failed_requests_total[5m]) > 0.05 * rate(phasetop_ended_requests_total[5m])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Over 5% of the requests to {{ $labels.target }} fail."
      - alert: LlmClientsGiveUp
        expr: rate(phasetop_abandoned_requests_total[5m]) > 0.2 * rate(phasetop_ended_requests_total[5m])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 20% of the clients of {{ $labels.target }} leave before their reply."
      - alert: LlmLimitBroken
        expr: phasetop_limit_broken == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.target }} breaks the limit {{ $labels.limit }}."
