# Prometheus rules for the fleet's audit, and for `repair --unattended`.
groups:
  - name: computevol-fleet
    rules:
      - alert: FleetVolumeDataAtRisk
        expr: sum by (host, finding) (computevol_fleet_findings{risk="data"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.finding }} on {{ $labels.host }}: run computevol explain there"
      - alert: FleetVolumeStuck
        expr: sum by (host) (computevol_fleet_findings{risk=~"stuck|leak"}) > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "Run the playbook computevol.fleet.repair"
      - alert: FleetPlaceUnknown
        # With no host, it is Cinder or a cell.
        expr: sum by (host) (computevol_fleet_findings{risk="unknown"}) > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "The audit cannot read a place, so anything may be wrong there"
      - alert: FleetVolumesNotJudged
        expr: sum by (host) (computevol_fleet_unjudged_volumes{reason="changing"}) > 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "Volumes keep changing while the audit reads them"
      - alert: FleetAuditNotRunning
        expr: time() - computevol_fleet_timestamp_seconds > 3 * 3600
        labels: {severity: warning}
        annotations:
          summary: "No audit of the fleet for three hours"
      - alert: UnattendedRepairAlarm
        expr: computevol_unattended_alarm == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has too many findings to mend any: run computevol audit"
      - alert: UnattendedRepairFailing
        # After a failure, a finding waits for its sightings again.
        expr: sum_over_time(computevol_unattended_findings{outcome="failed"}[1h]) > 0
        for: 90m
        labels: {severity: warning}
        annotations:
          summary: "Repairs on {{ $labels.instance }} keep failing"
      - alert: UnattendedRepairNotRunning
        expr: time() - computevol_unattended_timestamp_seconds > 3600
        labels: {severity: warning}
        annotations:
          summary: "No unattended repair on {{ $labels.instance }} for an hour"
