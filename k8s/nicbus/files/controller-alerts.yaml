groups:
  - name: nicbus-controller
    rules:
      - alert: NicbusControllerDown
        expr: absent(nicbus_controller_leader == 1)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: No nicbus controller is at work
          description: >-
            Pods start and end as ever, but Services' endpoints go stale and dead nodes' addresses
            stay locked. Read the log and /readyz of the controller's pods.
      - alert: NicbusPoolFull
        expr: max by (network, range) (nicbus_pool_waiting_pods) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Pods wait for an address of {{ $labels.range }}
          description: Run `nicbus get pools`, and widen the pool.
      - alert: NicbusAddressesOrphaned
        expr: max by (network, range) (nicbus_pool_addresses{state="orphaned"}) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Addresses of {{ $labels.range }} are locked for claims that have gone
          description: >-
            Their node may still run those pods. `nicbus check` names it: bring it back, or delete
            its Node once it is off.
      - alert: NicbusClassInvalid
        expr: max by (class) (nicbus_class_valid) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The config of DeviceClass {{ $labels.class }} is invalid
          description: Run `kubectl describe deviceclass {{ $labels.class }}`.
