"""Every flag. A field `some_name` is the flag --some-name and the variable NICBUS_SOME_NAME.

A float is a duration in seconds, written on the command line as Go writes it: 500ms, 1m30s.
"""

import ipaddress
import socket
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from nicbus.base.cel import DEFAULT_FILTER

FEATURE_GATES = ("DRAListTypeAttributes", "PersistentResourceSliceAttributes")

Hint = Literal["", "GCE", "AWS", "AZURE", "OKE", "ALIBABA", "CKS", "webhook", "NONE"]


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    # DraNet's flags.
    kubeconfig: Annotated[str, "path of a kubeconfig; empty means in-cluster"] = ""
    #: @flag --bind-address: If the port can't be bound, the events service exits. If DraNet holds
    #: it, the service waits.
    bind_address: Annotated[str, "where /metrics and /healthz are served"] = ":9177"
    hostname_override: Annotated[str, "the node's name; empty means the host name"] = ""
    #: @flag --filter: The default drops veths. See [the filter](attributes.md#the-filter).
    filter: Annotated[str, "CEL that keeps a device; empty keeps all"] = DEFAULT_FILTER
    db_path: Annotated[str, "DraNet's state file, only ever read"] = "/var/run/dranet/dranet.db"
    inventory_min_poll_interval: Annotated[float, "least time between full rescans"] = 2.0
    inventory_poll_burst: Annotated[int, "full rescans allowed in a burst"] = 5
    #: @flag --inventory-max-poll-interval: Most changes are seen at once, from the kernel's events.
    #: TCX programs, connections, mounts and links in other namespaces may wait for a rescan. A
    #: webhook is asked again this often.
    inventory_max_poll_interval: Annotated[float, "longest time between full rescans"] = 60.0
    #: @flag --move-ib-interfaces: With `false`, IPoIB links stay on the node.
    move_ib_interfaces: Annotated[bool, "offer IPoIB links; else only their RDMA devices"] = True
    #: @flag --cloud-provider-hint: Any letter case will do. `NONE` probes nothing, and suits bare
    #: metal. Detection reads `/sys/class/dmi/id`, and then probes the metadata services. CoreWeave
    #: is known by the Node's label `cks.coreweave.com/cluster`.
    cloud_provider_hint: Annotated[Hint, "the cloud provider; empty means detect it"] = ""
    #: @flag --profile-provider: `cloud` means the webhook, unless a cloud is found or the hint
    #: names something else. Any other value turns off the clouds' own profiles. The rails of OKE
    #: and eFLO then give no ipvlan children by default, and may be moved.
    profile_provider: Annotated[Literal["cloud", "webhook", "none"], "who resolves profiles"] = (
        "cloud"
    )
    #: @flag --cloud-provider-options: The only option is `oke.rdma-child-ipv4-cidr`, the range of
    #: the `oke-rdma` profile's children. That is 10.208.0.0/12 by default.
    cloud_provider_options: Annotated[
        dict[str, str], "PROVIDER.OPTION=VALUE; it may be repeated"
    ] = {}
    #: @flag --webhook-url: HTTPS uses the system's trust roots, or `SSL_CERT_FILE`. An answer may
    #: have 1 MiB and take 10 s. Redirects and proxies are not used.
    webhook_url: Annotated[str, "http://, https:// or unix:// address of the webhook"] = ""
    kubelet_root_dir: Annotated[Path, "the kubelet's --root-dir"] = Path("/var/lib/kubelet")
    feature_gates: Annotated[dict[str, bool], "Name=true,... of " + ", ".join(FEATURE_GATES)] = {}
    v: Annotated[int, "log level: 4 adds each step, 6 the libraries' logs"] = 0

    # Logs.
    log_format: Annotated[Literal["text", "json"], "the form of log lines"] = "text"
    log_events: Annotated[bool, "mirror each Event to the log"] = False

    #: @flag --uplinks: While none of the named links exists, the routes decide.
    # Which links are offered, and how.
    uplinks: Annotated[tuple[str, ...], "the uplinks, in place of those with a default route"] = ()
    #: @flag --offer-links: It takes names, alternative names and shell patterns, as in
    #: `vx100,stor*`. See [links that the node uses](attributes.md#links-that-the-node-uses).
    offer_links: Annotated[tuple[str, ...], "links to offer although the node uses them"] = ()
    #: @flag --api-server-addresses: The links that lead there are never offered. Host names are not
    #: resolved.
    api_server_addresses: Annotated[
        tuple[str, ...], "the API server's IP addresses, if not the kubeconfig's or the Service's"
    ] = ()
    #: @flag --share: It is written like [the filter](attributes.md#the-filter), and does not see a
    #: provider's attributes. An evaluation error means no. An expression that does not compile
    #: stops netagent at start. A link that drops out is not moved until its last child has gone.
    share: Annotated[str, "CEL that selects the links to share between pods"] = ""
    share_max_interfaces: Annotated[int, "how many pod interfaces a shared link carries"] = 256
    #: @flag --publish-vfio: They stay bound after their pod ends.
    publish_vfio: Annotated[bool, "also offer VFs that are already bound to vfio-pci"] = False
    #: @flag --vfio-no-iommu: The node needs `enable_unsafe_noiommu_mode` too, and the pod needs
    #: `CAP_SYS_RAWIO`.
    vfio_no_iommu: Annotated[bool, "allow vfio with no IOMMU: such a pod can reach all memory"] = (
        False
    )
    #: @flag --sriov-vfs: The CEL is written like [the filter](attributes.md#the-filter), and may
    #: also read `node.name` and `node.labels`. The first rule that selects a PF counts. A changed
    #: label is seen within six minutes. The number is not changed while one of the PF's VFs is in
    #: use.
    sriov_vfs: Annotated[str, "COUNT: CEL; ... makes so many VFs on the PFs that CEL selects"] = ""

    #: @flag --metrics-token-file: It is read at each request. While it is missing or empty, no
    #: token is accepted.
    # Who may read the series that name a pod, besides callers on loopback.
    metrics_token_file: Annotated[str, "file of the token that shows pods' series"] = ""
    public_pod_metrics: Annotated[bool, "show pods' series to every caller, with no token"] = False

    #: @flag --unlisted-claims: `allow` is DraNet's behaviour: such a pod can start without its
    #: devices while nicbus is down. See [the promises](../operating/promises.md).
    # What pods are given.
    unlisted_claims: Annotated[
        Literal["refuse", "allow"], "what prepare does with a pod that nothing would hold back"
    ] = "refuse"
    #: @flag --cluster-subnets: Without it they are worked out from all Nodes' `podCIDRs`, so set it
    #: in a large cluster. Add the Services' subnet if a route from a lease or from the node's link
    #: covers that.
    cluster_subnets: Annotated[
        tuple[str, ...], "subnets that a pod with defaultRoute reaches by eth0, such as the pods'"
    ] = ()
    #: @flag --network-status: That is `k8s.v1.cni.cncf.io/network-status`. nicbus's entries are
    #: named `NAMESPACE/REQUEST`, and Multus's stay as they are.
    network_status: Annotated[bool, "list interfaces in Multus's network-status annotation"] = False
    #: @flag --network-policy: With `false`, running pods keep their rules. A policy may have 256
    #: KiB and 4,096 CIDRs. A pod's policies may come to 1,024 rules, 128 selections of peers, and
    #: 16,384 CIDRs and ports, and past that the pod is closed. If a namespace's policies come to
    #: over 1 MiB, its new pods wait.
    network_policy: Annotated[bool, "enforce MultiNetworkPolicy wherever its CRD exists"] = True
    #: @flag --claim-fields: A section, such as `interface`, stands for all its fields. The word
    #: `none` allows no field.
    claim_fields: Annotated[
        tuple[str, ...], "the config fields that a claim may set, or none; empty means all"
    ] = ()
    #: @flag --reserved-subnets: A claim's own range may not overlap them either. A class may use
    #: them.
    reserved_subnets: Annotated[
        tuple[str, ...], "the addresses that a claim may not name or inherit"
    ] = ()

    #: @flag --degraded-flaps: It counts a link's `carrier_down_count`, and an RDMA port's
    #: `link_downed` and `link_error_recovery`. A driver's reset counts, and so does the far end's
    #: going down. So use 0 on nodes that are cabled to each other with no switch.
    # When a link counts as Degraded.
    degraded_flaps: Annotated[int, "losses of carrier that make a link Degraded; 0 is no limit"] = 5
    #: @flag --degraded-errors: It counts a link's `rx_crc_errors`, `rx_frame_errors`,
    #: `tx_carrier_errors`, `tx_errors` and `rx_errors` less overruns and long frames. It also
    #: counts an RDMA port's `symbol_error`, `port_rcv_errors` and `local_link_integrity_errors`.
    #: Drops and congestion do not count, as a peer can cause them.
    degraded_errors: Annotated[int, "errors that make a link Degraded; 0 is no limit"] = 100
    #: @flag --degraded-window: The taint lifts after one quiet window. A restart of netagent begins
    #: the window anew.
    degraded_window: Annotated[float, "how long losses and errors count towards Degraded"] = 300.0

    #: @flag --link-ready-timeout: A link that is new or was just set up also has this long before
    #: it is tainted.
    # Timing.
    link_ready_timeout: Annotated[float, "how long until a wait for carrier is an Event"] = 10.0
    #: @flag --health-recovery-time: After a single loss, a link is healthy again at once.
    health_recovery_time: Annotated[float, "how long a flapping link must stay up"] = 10.0
    #: @flag --verify-interval: Two failures in a row raise an Event.
    verify_interval: Annotated[float, "time between a running pod's `verify` checks; 0 is none"] = (
        30.0
    )
    reconcile_interval: Annotated[float, "time between checks for orphans and leftovers"] = 60.0
    #: @flag --not-ready-grace: Its devices then get the taint `dra.net/not-ready`.
    not_ready_grace: Annotated[float, "how long a node that can't serve keeps its offers"] = 30.0

    # The controller.
    lease_namespace: Annotated[
        str, "where the controller's Lease is; empty means its pod's namespace, or kube-system"
    ] = ""
    #: @flag --lease-duration: It may be from 1s to 1h. A controller that can't renew for two thirds
    #: of it stops its work.
    lease_duration: Annotated[float, "how long a silent controller keeps the Lease"] = 15.0
    retired_node_grace: Annotated[
        float, "how long a Node must have been gone before the controller frees its locks"
    ] = 300.0

    # Providers.
    metadata_endpoints: Annotated[dict[str, str], "PROVIDER=URL,... in place of the usual"] = {}
    #: @flag --aws-device-groups-file: It is JSON that maps each Neuron device's index to an EFA's
    #: PCI address. It may also hold several such tables, by instance type or family.
    #: An EFA that the table does not list gets none of AWS's attributes.
    aws_device_groups_file: Annotated[str, "AWS's table of Neuron devices and EFA addresses"] = ""

    # Places.
    nri_socket: Annotated[Path, "the runtime's NRI socket"] = Path("/var/run/nri/nri.sock")
    cdi_dir: Annotated[Path, "where the runtime reads CDI specs"] = Path("/var/run/cdi")
    #: @flag --cni-results-dir: Set it to nothing if the node's default runtime is gVisor or Kata.
    cni_results_dir: Annotated[
        str, "where the runtime keeps CNI's results; empty means no attach begins early"
    ] = "/var/lib/cni/results"
    #: @flag --state-dir: It holds `journal.db`, and must outlive the pod.
    state_dir: Annotated[Path, "the journal's folder"] = Path("/var/lib/nicbus")
    run_dir: Annotated[Path, "folder of pins/, pods/ and status/"] = Path("/run/nicbus")
    bus_dir: Annotated[Path, "folder of the bus's credentials"] = Path("/run/nicbus/bus")
    bus_port: Annotated[int, "the bus's port on loopback"] = 9178
    sysfs_root: Annotated[Path, "where sysfs is mounted"] = Path("/sys")
    #: @flag --host-usr-dir: A CDI hook runs `/usr/bin/test` to admit only the right sandbox.
    #: Without that program, the sandbox's namespace is mounted at `/dev/nicbus-sandbox`. That does
    #: not stop a second pod from joining a claim while the plugin is down.
    host_usr_dir: Annotated[Path, "where the host's /usr is seen, to find bin/test"] = Path("/usr")

    def __post_init__(self) -> None:
        for gate in self.feature_gates.keys() - FEATURE_GATES:
            raise ValueError(f"--feature-gates has {gate!r}: use {' or '.join(FEATURE_GATES)}")
        for flag in ("cluster", "reserved"):
            for text in getattr(self, f"{flag}_subnets"):
                try:
                    ipaddress.ip_network(text, strict=False)
                except ValueError:
                    raise ValueError(f"--{flag}-subnets has {text!r}: use CIDR prefixes") from None
        if self.claim_fields:
            # The config's model costs 0.9 MiB, and only the plugin and netagent need it.
            from nicbus.config.tenants import Limits

            Limits.of(self.claim_fields, ())  # Raises for a field that configs do not have.
        if not 1 <= self.lease_duration <= 3600:
            raise ValueError(f"--lease-duration is {self.lease_duration:g}s: use 1s to 1h")
        if not 0 < self.bus_port < 65536:
            raise ValueError(f"--bus-port is {self.bus_port}: use 1 to 65535")
        for name in (
            "share_max_interfaces",
            "reconcile_interval",
            "inventory_max_poll_interval",
            "degraded_window",
        ):
            if not getattr(self, name):
                raise ValueError(f"--{name.replace('_', '-')} is 0: use a value above 0")

    @property
    def node_name(self) -> str:
        return (self.hostname_override or socket.gethostname()).strip().lower()
