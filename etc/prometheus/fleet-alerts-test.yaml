# promtool test rules fleet-alerts-test.yaml
rule_files: [fleet-alerts.yaml]
evaluation_interval: 5m
tests:
  - interval: 5m
    input_series:
      - series: computevol_fleet_findings{host="a", finding="stray-guest", risk="data"}
        values: 1x40
      - series: computevol_fleet_findings{host="b", finding="unreadable", risk="unknown"}
        values: 1x40
      - series: computevol_fleet_timestamp_seconds
        values: 0x40
      - series: computevol_unattended_alarm{instance="c"}
        values: 0 1x39
    alert_rule_test:
      - alertname: FleetVolumeDataAtRisk
        eval_time: 0m
        exp_alerts:
          - exp_labels: {severity: critical, host: a, finding: stray-guest}
            exp_annotations:
              summary: "stray-guest on a: run computevol explain there"
      - {alertname: FleetVolumeStuck, eval_time: 3h, exp_alerts: []}
      - {alertname: FleetPlaceUnknown, eval_time: 1h, exp_alerts: []}
      - alertname: FleetPlaceUnknown
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, host: b}
            exp_annotations:
              summary: "The audit cannot read a place, so anything may be wrong there"
      - alertname: FleetAuditNotRunning
        eval_time: 190m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "No audit of the fleet for three hours"
      - {alertname: UnattendedRepairAlarm, eval_time: 0m, exp_alerts: []}
      - alertname: UnattendedRepairAlarm
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: c}
            exp_annotations:
              summary: "c has too many findings to mend any: run computevol audit"
