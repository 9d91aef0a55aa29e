# Each alert has an entry of its name in docs/runbook.md.
# An expression's threshold comes last in it, where the chart replaces it.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: berth
  namespace: berth
spec:
  groups:
    - name: berth
      rules:
        - alert: BerthHasNoLeader
          expr: |
            group by (job) (last_over_time(berth_build_info[1h]))
              unless on (job) (leader_election_master_status == 1)
              or absent(last_over_time(berth_build_info[1h]))
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No Berth instance is leading, so its pods are not being scheduled.
            runbook: docs/runbook.md#berthhasnoleader
        - alert: BerthCredentialsFailing
          expr: |
            sum by (job, instance, code) (rate(rest_client_requests_total{code=~"401|403"}[3m])) > 0
              and on (job, instance) berth_build_info
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: The API server keeps answering {{ $labels.instance }} with {{ $labels.code }}.
            runbook: docs/runbook.md#berthcredentialsfailing
        - alert: BerthWatchStale
          expr: max by (job, instance, resource) (berth_watch_age_seconds) > 180
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.instance }} has not renewed its watch of {{ $labels.resource }} for {{ $value | humanizeDuration }}."
            runbook: docs/runbook.md#berthwatchstale
        - alert: BerthPodsPendingTooLong
          expr: max by (job, reason, plugin) (berth_pending_oldest_age_seconds{reason!="SchedulingGated"}) > 1800
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: A pod has been pending for {{ $value | humanizeDuration }}, as {{ $labels.reason }}.
            runbook: docs/runbook.md#berthpodspendingtoolong
        - alert: BerthNodeLockStuck
          expr: max by (job, node) (berth_node_lock_age_seconds) > 120
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: A device hand-over has held up {{ $labels.node }} for {{ $value | humanizeDuration }}.
            runbook: docs/runbook.md#berthnodelockstuck
        - alert: BerthLoadStale
          expr: max by (job) (berth_load_stale_nodes) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The load readings of {{ $value }} node(s) are out of date, and are ignored.
            runbook: docs/runbook.md#berthloadstale
        - alert: BerthCardOverbooked
          expr: |
            group by (job, node, card) (
              berth_card_memory_booked_bytes > berth_card_memory_capacity_bytes
                or berth_card_cores_booked > berth_card_cores_capacity
                or berth_card_slots_booked > berth_card_slots_capacity
            )
          for: 2m
          labels: {severity: warning}
          annotations:
            summary: Pods hold more of card {{ $labels.card }} on {{ $labels.node }} than it has.
            runbook: docs/runbook.md#berthcardoverbooked
        - alert: BerthCardFailedUnderPods
          expr: max by (job, node, card) (berth_unhealthy_card_pods) > 0
          for: 2m
          labels: {severity: warning}
          annotations:
            summary: Card {{ $labels.card }} on {{ $labels.node }} is unhealthy, and {{ $value }} pod(s) hold it.
            runbook: docs/runbook.md#berthcardfailedunderpods
        - alert: BerthGangIncomplete
          expr: max by (job, namespace) (berth_incomplete_gangs) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} gang(s) in {{ $labels.namespace }} hold room while below their minimum."
            runbook: docs/runbook.md#berthgangincomplete
        # A series begins with its first eviction, which increase() alone would miss.
        - alert: BerthPodsEvicted
          expr: |-
            sum by (job, namespace, cause) (
              (berth_evictions_total unless last_over_time(berth_evictions_total[1h] offset 15m))
                or round(increase(berth_evictions_total[15m]))
            ) > 0
          for: 0m
          labels: {severity: info}
          annotations:
            summary: Berth has evicted {{ $value }} pod(s) of {{ $labels.namespace }} in 15 minutes, for the cause {{ $labels.cause }}.
            runbook: docs/runbook.md#berthpodsevicted
