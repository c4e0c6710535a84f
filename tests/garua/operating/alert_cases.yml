# For `promtool test rules`: each alert fires for its fault, and none for a healthy cluster.
rule_files: [../../../monitoring/alerts.yml]
tests:
  - name: healthy, with a count that rolls back after a restart
    interval: 1m
    input_series:
      - { series: 'up{job="garua",instance="active"}', values: 1x40 }
      - { series: 'up{job="garua",instance="standby"}', values: 0x40 }
      - { series: 'garua_node_status{node="a",site="s",status="down"}', values: 0x20 1 1 0x18 }
      - { series: 'garua_plan_state{plan="p",state="running"}', values: 1x40 }
      - { series: 'garua_instance_last_record_age_seconds{plan="p",stage="in"}', values: 2x40 }
      - { series: 'garua_instance_last_record_age_seconds{plan="p",stage="alarms"}', values: 9000x40 }
      - { series: 'garua_instance_records_in_total{plan="p",stage="in",site="s"}', values: 0+1000x40 }
      - { series: 'garua_instance_rejected_total{plan="p",stage="in",site="s"}', values: 0+10x40 }
      - { series: 'garua_instance_lost_total{plan="p",stage="in",site="s"}', values: 7x35 0x4 }
      - { series: 'garua_node_disk_used_bytes{node="a"}', values: 500x40 }
      - { series: 'garua_node_disk_budget_bytes{node="a"}', values: 1000x40 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[40m])', eval_time: 40m, exp_samples: [] }
  - name: everything wrong
    interval: 1m
    input_series:
      - { series: 'up{job="garua"}', values: 0x40 }
      - { series: 'garua_node_status{node="a",site="s",status="down"}', values: 1x40 }
      - { series: 'garua_plan_state{plan="f",state="failed"}', values: 1x40 }
      - { series: 'garua_plan_state{plan="d",state="degraded"}', values: 1x40 }
      - { series: 'garua_plan_state{plan="p",state="running"}', values: 1x40 }
      - { series: 'garua_instance_last_record_age_seconds{plan="p",stage="in"}', values: 0+60x40 }
      - { series: 'garua_instance_records_in_total{plan="d",stage="in",site="s"}', values: 0+100x40 }
      - { series: 'garua_instance_rejected_total{plan="d",stage="in",site="s"}', values: 0+10x40 }
      - { series: 'garua_instance_dropped_total{plan="d",stage="in",site="s"}', values: 0+10x40 }
      - { series: 'garua_instance_lost_total{plan="d",stage="in",site="s"}', values: 0x35 9x4 }
      - { series: 'garua_instance_bottleneck{plan="d",stage="in",cause="cpu"}', values: 1x40 }
      - { series: 'garua_node_disk_used_bytes{node="a"}', values: 0+10x40 }
      - { series: 'garua_node_disk_budget_bytes{node="a"}', values: 1000x40 }
      - { series: 'garua_node_disk_full{node="b"}', values: 1x40 }
      - { series: 'garua_node_free_memory_bytes{node="a"}', values: 1x40 }
      - { series: 'garua_node_memory_bytes{node="a"}', values: 100x40 }
    promql_expr_test:
      - expr: 'count(count by (alertname) (ALERTS{alertstate="firing"}))'
        eval_time: 40m
        exp_samples: [{ labels: "{}", value: 12 }]
