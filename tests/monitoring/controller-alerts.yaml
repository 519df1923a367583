# For `promtool test rules`. Each alert has a series that fires it, and one that must not.
rule_files: [../../k8s/nicbus/files/controller-alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'nicbus_controller_leader{pod="a"}', values: 1x70 0x20 }
      - { series: 'nicbus_controller_leader{pod="b"}', values: 0x90 }
      - { series: 'nicbus_pool_waiting_pods{range="full"}', values: 2x90 }
      - { series: 'nicbus_pool_waiting_pods{range="brief"}', values: 0x68 1 1 0x20 }
      - { series: 'nicbus_pool_addresses{range="left", state="orphaned"}', values: 1x90 }
      - { series: 'nicbus_pool_addresses{range="brief", state="orphaned"}', values: 0x50 1x40 }
      - { series: 'nicbus_pool_addresses{range="brief", state="kept"}', values: 3x90 }
      - { series: 'nicbus_class_valid{class="bad"}', values: 0x90 }
      - { series: 'nicbus_class_valid{class="good"}', values: 1x90 }
    promql_expr_test:
      - expr: count by (alertname, range, class) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - { labels: '{alertname="NicbusPoolFull", range="full"}', value: 1 }
          - { labels: '{alertname="NicbusAddressesOrphaned", range="left"}', value: 1 }
          - { labels: '{alertname="NicbusClassInvalid", class="bad"}', value: 1 }
      - expr: count(ALERTS{alertname="NicbusControllerDown", alertstate="firing"})
        eval_time: 80m
        exp_samples: [{ labels: "{}", value: 1 }]
