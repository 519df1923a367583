# nicbus on a throwaway cluster, for developing: see docs/contributing/lab.md.
# Everything is on the `node` service's network, which has no way out.
name: nicbus

x-image: &image
  image: nicbus-compose
  pull_policy: never
  init: true
  working_dir: /src
  environment:
    PATH: /opt/nicbus/bin:/opt/lab/bin:/usr/sbin:/usr/bin
    # The checkout comes before the copy in the image, so a restart picks up an edit.
    PYTHONPATH: /src:/src/cli:/src/lab:/src/services/controller:/src/services/events:/src/services/netagent:/src/services/plugin:/src/services/publisher
    KUBECONFIG: /opt/lab/run/compose/kubeconfig
    NICBUS_KUBECONFIG: /opt/lab/run/compose/kubeconfig
    NICBUS_LAB_DIR: /opt/lab
    NICBUS_HOSTNAME_OVERRIDE: node1
    # The default drops veths, which the NICs here are, and would keep this machine's PCI devices.
    NICBUS_FILTER: attributes["dra.net/ifName"].StringValue.matches("^(data|shared)")
    NICBUS_SHARE: attributes["dra.net/ifName"].StringValue == "shared0"
    NICBUS_CLOUD_PROVIDER_HINT: NONE
    NICBUS_LOG_EVENTS: "true"
    NICBUS_V: "4"

x-on-the-node: &on-the-node
  <<: *image
  network_mode: service:node
  restart: on-failure
  cap_drop: [ALL]
  depends_on:
    node: { condition: service_healthy, restart: true }
    bus-init: { condition: service_completed_successfully }
  volumes:
    - .:/src:ro
    - lab:/opt/lab/run:ro
    - run:/run/nicbus

services:
  node:
    <<: *image
    build:
      context: .
      args:
        BASE: ${NICBUS_BASE:-debian:trixie-slim}
        WITH_LAB: ${NICBUS_WITH_LAB-yes}
    entrypoint: [python, -m, nicbus_lab.compose_node, run]
    hostname: node1
    privileged: true
    cgroup: private
    network_mode: none
    tmpfs:
      - /run:exec,mode=755
      - /var/lib:exec,dev,suid,mode=755
    volumes:
      - .:/src:ro
      - lab:/opt/lab/run
      - run:/run/nicbus
      - nri:/run/nri
      - cdi:/run/cdi
      - cni-results:/var/lib/cni/results
      - kubelet-plugins:/var/lib/kubelet/plugins
      - kubelet-registry:/var/lib/kubelet/plugins_registry
    healthcheck:
      test: [CMD, test, -e, /run/ready]
      interval: 2s
      start_period: 3m

  bus-init:
    <<: *image
    # A second `up` must not change the passwords under a server that is running.
    entrypoint: [sh, -ec, "[ -e /run/nicbus/bus/done ] || nicbus bus-init; touch /run/nicbus/bus/done"]
    network_mode: none
    cap_drop: [ALL]
    volumes:
      - .:/src:ro
      - run:/run/nicbus

  nats:
    <<: *on-the-node
    entrypoint: [nats-server, --config, /run/nicbus/bus/server/nats.conf]

  netagent:
    <<: *on-the-node
    # It must see pods' namespaces come, and its pins must outlive it. Docker propagates mounts
    # between containers only through a folder of the host, so it joins the node's mounts instead.
    entrypoint: [nsenter, --target=1, --mount, --wd, nicbus, netagent]
    pid: service:node
    init: false
    privileged: true
    cap_drop: []
    volumes: []

  plugin:
    <<: *on-the-node
    command: [plugin]
    volumes:
      - .:/src:ro
      - lab:/opt/lab/run:ro
      - run:/run/nicbus
      - nri:/run/nri
      - cdi:/run/cdi
      - cni-results:/var/lib/cni/results
      - kubelet-plugins:/var/lib/kubelet/plugins
      - kubelet-registry:/var/lib/kubelet/plugins_registry

  publisher:
    <<: *on-the-node
    command: [publisher]

  events:
    <<: *on-the-node
    command: [events]
    healthcheck:
      test: [CMD, python, -Sc, "import urllib.request as r; r.urlopen('http://127.0.0.1:9177/healthz')"]
      interval: 5s
      start_period: 1m

  controller:
    <<: *on-the-node
    command: [controller, --bind-address=127.0.0.1:9179]
    volumes:
      - .:/src:ro
      - lab:/opt/lab/run:ro
    healthcheck:
      test: [CMD, python, -Sc, "import urllib.request as r; r.urlopen('http://127.0.0.1:9179/readyz')"]
      interval: 5s
      start_period: 1m

volumes:
  lab:
  run:
  nri:
  cdi:
  cni-results:
  kubelet-plugins:
  kubelet-registry:
