"""Settings of the Kubernetes programs, and the keys that they need."""

import datetime
import ipaddress
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from nicbus_lab import cache, containerd2
from nicbus_lab.image import IMAGE
from nicbus_lab.network import GATEWAY

# The `kubernetes` Service's address is on the control plane itself, so no kube-proxy is needed.
API_ADDRESS = "198.18.0.1"
SERVICE_NETWORK = "198.18.0.0/24"
DNS_ADDRESS, DNS_DOMAIN = "198.18.0.10", "cluster.local"
GATES = ("DRAConsumableCapacity", "DRADeviceTaints", "ResourceHealthStatus")
CONTROLLERS = (
    "cronjob-controller",
    "daemonset-controller",
    "deployment-controller",
    "device-taint-eviction-controller",
    "endpointslice-controller",
    "garbage-collector-controller",
    "job-controller",
    "namespace-controller",
    "node-lifecycle-controller",
    "pod-garbage-collector-controller",
    "replicaset-controller",
    "resourceclaim-controller",
    "resourcequota-controller",
    "root-ca-certificate-publisher-controller",
    "serviceaccount-controller",
    "statefulset-controller",
    "ttl-after-finished-controller",
)


@dataclass(frozen=True)
class Options:
    # Whether the optional DRA features in GATES are on.
    feature_gates: bool = True
    # How soon the kubelet retries a failed pod; None keeps its default of a minute.
    sync_frequency_s: int | None = None
    # The path of containerd 2, for use in place of the lab's usual one.
    containerd2: Path | None = None
    # How long the runtime waits for an NRI plugin's answer.
    nri_timeout_s: int = 2
    # How long a kubelet may be silent before its Node counts as unreachable.
    node_grace_s: int = 50

    @property
    def gates_flag(self) -> str:
        value = str(self.feature_gates).lower()
        return "--feature-gates=" + ",".join(f"{gate}={value}" for gate in GATES)


def write_keys(folder: Path, token: str) -> None:
    """One key serves TLS and signs service account tokens."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "nicbus lab")])
    addresses = [ipaddress.ip_address(text) for text in ("127.0.0.1", API_ADDRESS, GATEWAY)]
    now = datetime.datetime.now(datetime.UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(hours=1))
        .not_valid_after(now + datetime.timedelta(days=365))
        .add_extension(x509.SubjectAlternativeName(map(x509.IPAddress, addresses)), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / "api.crt").write_bytes(certificate.public_bytes(pem))
    (folder / "api.key").write_bytes(
        key.private_bytes(
            pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
    )
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")


def write_kubeconfig(path: Path, ca: Path, token: str) -> None:
    cluster = {"server": f"https://{API_ADDRESS}:443", "certificate-authority": str(ca)}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
    }
    path.touch(mode=0o600)
    path.write_text(json.dumps(config, indent=2))


def control_plane_commands(
    folder: Path, kubeconfig: Path, options: Options
) -> dict[str, list[str]]:
    client = [
        options.gates_flag,
        f"--kubeconfig={kubeconfig}",
        "--leader-elect=false",
        "--secure-port=0",
        "--kube-api-qps=200",
        "--kube-api-burst=400",
    ]
    return {
        "etcd": ["etcd", "--data-dir=/var/lib/etcd", "--unsafe-no-fsync", "--log-level=warn"],
        "kube-apiserver": [
            "kube-apiserver",
            f"{options.gates_flag},MutatingAdmissionPolicy=true",
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
            # With DRADeviceTaints on and v1alpha3 off, the scheduler waits for ever.
            f"--runtime-config=resource.k8s.io/v1alpha3={str(options.feature_gates).lower()}",
            "--secure-port=443",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={GATEWAY}",
            f"--service-cluster-ip-range={SERVICE_NETWORK}",
            f"--tls-cert-file={folder}/api.crt",
            f"--tls-private-key-file={folder}/api.key",
            f"--token-auth-file={folder}/tokens.csv",
            "--authorization-mode=Node,RBAC",
            "--allow-privileged",
            "--kubelet-preferred-address-types=InternalIP",
            "--service-account-issuer=lab",
            f"--service-account-key-file={folder}/api.key",
            f"--service-account-signing-key-file={folder}/api.key",
            # With no nodes, no controller runs that would lift a new Node's not-ready taint.
            "--disable-admission-plugins=TaintNodesByCondition",
            "--enable-priority-and-fairness=false",
        ],
        "kube-controller-manager": [
            "kube-controller-manager",
            *client,
            f"--controllers={','.join(CONTROLLERS)},-serviceaccount-token-controller",
            f"--root-ca-file={folder}/api.crt",
            f"--node-monitor-grace-period={options.node_grace_s}s",
            f"--node-monitor-period={min(options.node_grace_s / 10, 5)}s",
        ],
        "kube-scheduler": ["kube-scheduler", *client],
    }


def write_node_files(folder: Path, pod_network: str, options: Options) -> None:
    ipam = {
        "type": "host-local",
        "subnet": pod_network,
        "routes": [{"dst": "0.0.0.0/0"}],
        "dataDir": "/run/cni/networks",
    }
    cni = {"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "ptp", "ipam": ipam}]}
    (folder / "cni").mkdir(exist_ok=True)
    (folder / "cni/10-lab.conflist").write_text(json.dumps(cni))
    (folder / "containerd.toml").write_text(_containerd(folder, options))
    (folder / "kubelet.json").write_text(json.dumps(_kubelet(options), indent=2))


def _userns_handler(folder: Path) -> str:
    return f"""\
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.userns]
runtime_type = "io.containerd.runc.v2"
runtime_path = {json.dumps(str(folder / containerd2.SHIM))}
options.BinaryName = {json.dumps(str(folder / containerd2.RUNC))}
"""


def _containerd(folder: Path, options: Options) -> str:
    validator = "default_validator = { enable = true }" if options.containerd2 else ""
    userns = _userns_handler(options.containerd2.parent) if options.containerd2 else ""
    return f"""\
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/containerd-opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
enable_cdi = true
cdi_spec_dirs = ["/var/run/cdi"]
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
{userns}
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = {json.dumps(str(cache.bin_dir()))}
conf_dir = {json.dumps(str(folder / "cni"))}
max_conf_num = 2  # A second file in conf_dir gives each pod an eth1.
[plugins."io.containerd.nri.v1.nri"]
disable = false
plugin_path = "/var/lib/nri/plugins"
plugin_request_timeout = "{options.nri_timeout_s}s"
plugin_registration_timeout = "{options.nri_timeout_s * 2.5}s"
{validator}
"""


def _kubelet(options: Options) -> dict[str, Any]:
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "failSwapOn": False,
        "failCgroupV1": False,
        "localStorageCapacityIsolation": False,
        "evictionHard": {"memory.available": "100Mi"},
        "imageGCHighThresholdPercent": 100,
        "makeIPTablesUtilChains": False,
        "oomScoreAdj": 0,
        "resolvConf": "",
        "clusterDNS": [DNS_ADDRESS],
        "clusterDomain": DNS_DOMAIN,
        "nodeLeaseDurationSeconds": options.node_grace_s * 4 // 5,  # Renewed after a quarter.
        "maxPods": 250,
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        "syncFrequency": f"{options.sync_frequency_s or 60}s",
    }
