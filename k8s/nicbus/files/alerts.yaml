groups:
  - name: nicbus
    rules:
      - alert: NicbusDown
        expr: up{job="nicbus"} == 0 or nicbus_service_up == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: nicbus does not answer on {{ $labels.node }}
          description: Pods with claims can't start there. Run `nicbus get nodes --unhealthy`.
      - alert: NicbusPodDeviceUnhealthy
        expr: nicbus_device_healthy{pod!=""} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.interface }} of pod {{ $labels.namespace }}/{{ $labels.pod }} is unhealthy"
          description: Run `nicbus explain -n {{ $labels.namespace }} pod/{{ $labels.pod }}`.
      - alert: NicbusDeviceUnhealthy
        # A port that never had a cable is no news.
        expr: >-
          nicbus_device_healthy{pod=""} == 0
          and on (node, device) max_over_time(nicbus_device_healthy[1d]) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.node }} has become unhealthy"
          description: Run `nicbus get devices --unhealthy --node {{ $labels.node }}`.
      - alert: NicbusDeviceErrors
        expr: >-
          rate(nicbus_device_receive_errors_total[5m])
          + rate(nicbus_device_transmit_errors_total[5m]) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.node }} has over one error a second"
          description: Check its cable, its transceiver and its switch port.
      - alert: NicbusFailures
        expr: >-
          sum by (node, reason) (increase(nicbus_failures_total{
            reason=~".*Failed|JournalCorrupt|NetworkUnreachable|NetworkDeviceLost|DuplicateAddress"
          }[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.reason }} on {{ $labels.node }}"
          description: Run `kubectl get events -A --field-selector reason={{ $labels.reason }}`.
      - alert: NicbusPoolNearlyFull
        # The nodes' series serve only with no controller, as they keep a range that has been widened.
        expr: >-
          sum by (network, range) (nicbus_pool_addresses) / max by (network, range) (nicbus_pool_size) > 0.9
          or (sum by (network, range) (nicbus_ipam_addresses) / max by (network, range) (nicbus_ipam_range_size) > 0.9
            unless on () nicbus_controller_leader == 1)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over nine tenths of {{ $labels.range }} are in use
          description: Widen the range, or see who has them with `nicbus get addresses -A`.
      - alert: NicbusPodSeriesWithheld
        expr: nicbus_pod_series_withheld == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The scrape of {{ $labels.node }} lacks the token, so no alert on a pod's device can fire
          description: Send the token of --metrics-token-file as a bearer token.
