# For `promtool test rules`. Each alert has a series that fires it, and one that must not.
rule_files: [../../k8s/nicbus/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="nicbus", node="a"}', values: 1x30 }
      - { series: 'up{job="nicbus", node="b"}', values: 0x30 }
      - { series: 'nicbus_service_up{node="a", service="plugin"}', values: 1x28 0 0 }
      - { series: 'nicbus_service_up{node="c", service="plugin"}', values: 0x30 }
      - { series: 'nicbus_device_healthy{node="a", device="uncabled"}', values: 0x30 }
      - { series: 'nicbus_device_healthy{node="a", device="failed"}', values: 1x5 0x25 }
      - { series: 'nicbus_device_healthy{node="a", device="used", pod="job"}', values: 1x5 0x25 }
      - { series: 'nicbus_device_receive_errors_total{node="a", device="noisy"}', values: 0+100x30 }
      - { series: 'nicbus_device_transmit_errors_total{node="a", device="noisy"}', values: 0x30 }
      - { series: 'nicbus_device_receive_errors_total{node="a", device="quiet"}', values: 0+1x30 }
      - { series: 'nicbus_device_transmit_errors_total{node="a", device="quiet"}', values: 0x30 }
      - { series: 'nicbus_failures_total{node="a", reason="ClaimPrepareFailed"}', values: 0x25 1x5 }
      - { series: 'nicbus_failures_total{node="a", reason="ReleaseFailed"}', values: 0 1x29 }
      - { series: 'nicbus_failures_total{node="a", reason="NetworkDeviceReattached"}', values: 0+1x30 }
      - { series: 'nicbus_ipam_addresses{node="a", range="full"}', values: 5x30 }
      - { series: 'nicbus_ipam_addresses{node="b", range="full"}', values: 5x30 }
      - { series: 'nicbus_ipam_range_size{node="a", range="full"}', values: 10x30 }
      - { series: 'nicbus_ipam_range_size{node="b", range="full"}', values: 10x30 }
      - { series: 'nicbus_ipam_addresses{node="a", range="half"}', values: 5x30 }
      - { series: 'nicbus_ipam_range_size{node="a", range="half"}', values: 10x30 }
      - { series: 'nicbus_pod_series_withheld{node="a"}', values: 1x3 0x27 }
      - { series: 'nicbus_pod_series_withheld{node="d"}', values: 1x30 }
    promql_expr_test:
      - expr: count by (alertname, node, device, reason, range) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="NicbusDown", node="b"}', value: 1 }
          - { labels: '{alertname="NicbusDown", node="c"}', value: 1 }
          - { labels: '{alertname="NicbusDeviceUnhealthy", node="a", device="failed"}', value: 1 }
          - { labels: '{alertname="NicbusPodDeviceUnhealthy", node="a", device="used"}', value: 1 }
          - { labels: '{alertname="NicbusDeviceErrors", node="a", device="noisy"}', value: 1 }
          - { labels: '{alertname="NicbusFailures", node="a", reason="ClaimPrepareFailed"}', value: 1 }
          - { labels: '{alertname="NicbusPoolNearlyFull", range="full"}', value: 1 }
          - { labels: '{alertname="NicbusPodSeriesWithheld", node="d"}', value: 1 }
  # With a controller, its series count, and the nodes' for a range that was widened do not.
  - interval: 1m
    input_series:
      - { series: nicbus_controller_leader, values: 1x30 }
      - { series: 'nicbus_ipam_addresses{node="a", range="old"}', values: 10x30 }
      - { series: 'nicbus_ipam_range_size{node="a", range="old"}', values: 10x30 }
      - { series: 'nicbus_pool_addresses{network="red", range="twice", state="used"}', values: 5x30 }
      - { series: 'nicbus_pool_addresses{network="red", range="twice", state="kept"}', values: 5x30 }
      - { series: 'nicbus_pool_addresses{network="blue", range="twice", state="used"}', values: 5x30 }
      - { series: 'nicbus_pool_size{network="red", range="twice"}', values: 10x30 }
      - { series: 'nicbus_pool_size{network="blue", range="twice"}', values: 10x30 }
    promql_expr_test:
      - expr: count by (alertname, network, range) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="NicbusPoolNearlyFull", network="red", range="twice"}', value: 1 }
