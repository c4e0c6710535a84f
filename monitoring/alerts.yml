groups:
  - name: garua
    rules:
      - alert: GaruaCoordinatorDown
        expr: absent(up{job="garua"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No coordinator answers. Plans go on, but no other alert can fire.

      - alert: GaruaNodeDown
        expr: garua_node_status{status="down"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.node }} at {{ $labels.site }} is down or cut off.

      - alert: GaruaPlanFailed
        expr: garua_plan_state{state="failed"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Plan {{ $labels.plan }} has failed. See `garua status {{ $labels.plan }}`.

      - alert: GaruaPlanDegraded
        expr: garua_plan_state{state="degraded"} == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Plan {{ $labels.plan }} waits for a node, a link or a disk.

      - alert: GaruaRecordsLost
        expr: sum by (plan) (delta(garua_instance_lost_total[15m])) > 0
        labels: { severity: critical }
        annotations:
          summary: Plan {{ $labels.plan }} has lost records with a disk.

      - alert: GaruaRecordsShed
        expr: sum by (plan, stage, site) (delta(garua_instance_dropped_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Stage {{ $labels.stage }} of {{ $labels.plan }} drops records at {{ $labels.site }}.

      - alert: GaruaManyRejected
        expr: >
          sum by (plan, stage, site) (delta(garua_instance_rejected_total[5m]))
          > 0.05 * clamp_min(sum by (plan, stage, site) (delta(garua_instance_records_in_total[5m])), 1)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Stage {{ $labels.stage }} of {{ $labels.plan }} rejects over 5% of its records at {{ $labels.site }}.

      - alert: GaruaNoRecords
        expr: >
          min by (plan) (garua_instance_last_record_age_seconds) > 900
          and on (plan) garua_plan_state{state="running"} == 1
        labels: { severity: warning }
        annotations:
          summary: Plan {{ $labels.plan }} runs, but has had no record for 15 minutes.

      - alert: GaruaBottleneck
        expr: garua_instance_bottleneck == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Stage {{ $labels.stage }} of {{ $labels.plan }} is limited by {{ $labels.cause }}.

      - alert: GaruaDiskFilling
        expr: predict_linear(garua_node_disk_used_bytes[30m], 4 * 3600) > garua_node_disk_budget_bytes
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.node }} will have spent its disk budget within four hours.

      - alert: GaruaDiskFull
        expr: garua_node_disk_full == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Node {{ $labels.node }} has no room for journals, so its sources wait or shed.

      - alert: GaruaMemoryLow
        expr: garua_node_free_memory_bytes < 0.05 * garua_node_memory_bytes
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.node }} has less than 5% of its memory free.
