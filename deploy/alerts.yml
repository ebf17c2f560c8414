# Example alert rules for Prometheus. Check them with `promtool check rules deploy/alerts.yml`.
# Every replica reports the same gauges, so each rule takes the greatest.
groups:
  - name: roost
    rules:
      - alert: RoostDown
        expr: absent(roost_database_up == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of Roost answers with a database that takes writes. Checkouts fail.
      - alert: RoostDatabaseProblem
        expr: max by (cause) (roost_problem{cause=~"database_.+"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Roost cannot use its database ({{ $labels.cause }}). Run `roost doctor`."
      - alert: RoostJobFailing
        expr: min by (name) (roost_job_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Roost's job {{ $labels.name }} is not doing its work. See its log."
      - alert: RoostMirrorStale
        expr: max(roost_mirror_stale) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Roost cannot read the panel, so it sells nothing. Run `roost doctor`.
      - alert: RoostPaidWithoutServer
        expr: >-
          max by (type)
          (roost_alerts{type=~"shortfall|order_mismatch|install_failed|stuck|gateway_refused"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "Somebody has paid and has no server ({{ $labels.type }}). See the dashboard."
      - alert: RoostNodeInTrouble
        expr: max by (type) (roost_alerts{type=~"node_.+"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A node needs attention ({{ $labels.type }}). The dashboard names it."
      - alert: RoostLocationSellsNothing
        expr: max by (location) (roost_sold_out) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No node of location {{ $labels.location }} can take a server. Run `roost doctor`."
      - alert: RoostLocationNearlyFull
        expr: max by (location, resource) (roost_full_ratio) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Location {{ $labels.location }} is nearly out of {{ $labels.resource }}."
      - alert: RoostErrors
        expr: >-
          sum(rate(roost_http_requests_total{status=~"5.."}[5m]))
          / sum(rate(roost_http_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: More than 5% of requests to Roost fail. See its log.
      - alert: RoostDeliveriesWaiting
        expr: max(roost_outbox_waiting) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Webhooks or notifications are not getting through. Check their receiver.
