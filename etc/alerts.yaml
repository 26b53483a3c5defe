# Example Prometheus rules, for `recover --watch --metrics` and for
# `audit --textfile`.
groups:
  - name: computevol
    rules:
      - alert: VolumeDataAtRisk
        expr: sum by (instance, finding) (computevol_audit_findings{risk="data"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.finding }} on {{ $labels.instance }}: run computevol audit"
      - alert: VolumeStuck
        expr: sum by (instance) (computevol_audit_findings{risk!="data"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Run computevol audit on {{ $labels.instance }}"
      - alert: VolumeOperationPending
        # Keep this above [cinder] settle_time.
        expr: computevol_pending_oldest_seconds > 900
        labels: {severity: warning}
        annotations:
          summary: "A volume on {{ $labels.instance }} has been {{ $labels.state }} for 15 minutes"
      - alert: VolumeCallHangs
        expr: computevol_waiting_seconds > 20
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} waits for the {{ $labels.place }} {{ $labels.instance_id }}"
      - alert: VolumeStoreDown
        expr: computevol_store_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Run computevol doctor on {{ $labels.instance }}"
      - alert: VolumeAuditNotRunning
        expr: time() - computevol_audit_timestamp_seconds > 7200
        labels: {severity: warning}
        annotations:
          summary: "No audit on {{ $labels.instance }} for two hours"
