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
    bind_address: Annotated[str, "where /metrics and /healthz are served"] = ":9177"
    hostname_override: Annotated[str, "the node's name; empty means the host name"] = ""
    filter: Annotated[str, "CEL that keeps a device; empty keeps all"] = DEFAULT_FILTER
    db_path: Annotated[str, "DraNet's state file, only ever read"] = "/var/run/dranet/dranet.db"
    inventory_min_poll_interval: Annotated[float, "least time between full rescans"] = 2.0
    inventory_poll_burst: Annotated[int, "full rescans allowed in a burst"] = 5
    inventory_max_poll_interval: Annotated[float, "longest time between full rescans"] = 60.0
    move_ib_interfaces: Annotated[bool, "offer IPoIB links; else only their RDMA devices"] = True
    cloud_provider_hint: Annotated[Hint, "the cloud provider; empty means detect it"] = ""
    profile_provider: Annotated[Literal["cloud", "webhook", "none"], "who resolves profiles"] = (
        "cloud"
    )
    cloud_provider_options: Annotated[
        dict[str, str], "PROVIDER.OPTION=VALUE; it may be repeated"
    ] = {}
    webhook_url: Annotated[str, "http://, https:// or unix:// address of the webhook"] = ""
    kubelet_root_dir: Annotated[Path, "the kubelet's --root-dir"] = Path("/var/lib/kubelet")
    feature_gates: Annotated[dict[str, bool], "Name=true,... of " + ", ".join(FEATURE_GATES)] = {}
    v: Annotated[int, "log level: 4 adds each step, 6 the libraries' logs"] = 0

    # Logs.
    log_format: Annotated[Literal["text", "json"], "the form of log lines"] = "text"
    log_events: Annotated[bool, "mirror each Event to the log"] = False

    # Which links are offered, and how.
    uplinks: Annotated[tuple[str, ...], "the uplinks, in place of those with a default route"] = ()
    offer_links: Annotated[tuple[str, ...], "links to offer although the node uses them"] = ()
    api_server_addresses: Annotated[
        tuple[str, ...], "the API server's IP addresses, if not the kubeconfig's or the Service's"
    ] = ()
    share: Annotated[str, "CEL that selects the links to share between pods"] = ""
    share_max_interfaces: Annotated[int, "how many pod interfaces a shared link carries"] = 256
    publish_vfio: Annotated[bool, "also offer VFs that are already bound to vfio-pci"] = False
    vfio_no_iommu: Annotated[bool, "allow vfio with no IOMMU: such a pod can reach all memory"] = (
        False
    )
    sriov_vfs: Annotated[str, "COUNT: CEL; ... makes so many VFs on the PFs that CEL selects"] = ""

    # Who may read the series that name a pod, besides callers on loopback.
    metrics_token_file: Annotated[str, "file of the token that shows pods' series"] = ""
    public_pod_metrics: Annotated[bool, "show pods' series to every caller, with no token"] = False

    # What pods are given.
    unlisted_claims: Annotated[
        Literal["refuse", "allow"], "what prepare does with a pod that nothing would hold back"
    ] = "refuse"
    cluster_subnets: Annotated[
        tuple[str, ...], "subnets that a pod with defaultRoute reaches by eth0, such as the pods'"
    ] = ()
    network_status: Annotated[bool, "list interfaces in Multus's network-status annotation"] = False
    network_policy: Annotated[bool, "enforce MultiNetworkPolicy wherever its CRD exists"] = True
    claim_fields: Annotated[
        tuple[str, ...], "the config fields that a claim may set, or none; empty means all"
    ] = ()
    reserved_subnets: Annotated[
        tuple[str, ...], "the addresses that a claim may not name or inherit"
    ] = ()

    # When a link counts as Degraded.
    degraded_flaps: Annotated[int, "losses of carrier within the window; 0 is no limit"] = 5
    degraded_errors: Annotated[int, "a rise of an error counter within it; 0 is no limit"] = 100
    degraded_window: Annotated[float, "that window, and the quiet time until it clears"] = 300.0

    # Timing.
    link_ready_timeout: Annotated[float, "how long until a wait for carrier is an Event"] = 10.0
    health_recovery_time: Annotated[float, "how long a flapping link must stay up"] = 10.0
    verify_interval: Annotated[float, "time between a running pod's `verify` checks; 0 is none"] = (
        30.0
    )
    reconcile_interval: Annotated[float, "time between checks for orphans and leftovers"] = 60.0
    not_ready_grace: Annotated[float, "how long a node that can't serve keeps its offers"] = 30.0

    # The controller.
    lease_namespace: Annotated[
        str, "where the controller's Lease is; empty means its pod's namespace, or kube-system"
    ] = ""
    lease_duration: Annotated[float, "how long a silent controller keeps the Lease"] = 15.0
    retired_node_grace: Annotated[
        float, "how long a Node must have been gone before the controller frees its locks"
    ] = 300.0

    # Providers.
    metadata_endpoints: Annotated[dict[str, str], "PROVIDER=URL,... in place of the usual"] = {}
    aws_device_groups_file: Annotated[str, "AWS's table of Neuron devices and EFA addresses"] = ""

    # Places.
    nri_socket: Annotated[Path, "the runtime's NRI socket"] = Path("/var/run/nri/nri.sock")
    cdi_dir: Annotated[Path, "where the runtime reads CDI specs"] = Path("/var/run/cdi")
    cni_results_dir: Annotated[
        str, "where the runtime keeps CNI's results; empty means no attach begins early"
    ] = "/var/lib/cni/results"
    state_dir: Annotated[Path, "the journal's folder"] = Path("/var/lib/nicbus")
    run_dir: Annotated[Path, "folder of pins/, pods/ and status/"] = Path("/run/nicbus")
    bus_dir: Annotated[Path, "folder of the bus's credentials"] = Path("/run/nicbus/bus")
    bus_port: Annotated[int, "the bus's port on loopback"] = 9178
    sysfs_root: Annotated[Path, "where sysfs is mounted"] = Path("/sys")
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
