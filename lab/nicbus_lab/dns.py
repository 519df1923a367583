"""The cluster's DNS: a real CoreDNS on the control plane, where each pod's resolv.conf points."""

import json

from nicbus_lab import programs
from nicbus_lab.kube_config import DNS_ADDRESS, DNS_DOMAIN
from nicbus_lab.node import START_TIMEOUT_S, ControlPlane
from nicbus_lab.process import Child


def start(control_plane: ControlPlane) -> Child:
    """It has no cache, so its answers follow the API server at once. It forwards nothing."""
    folder = programs.require([programs.DNS])
    corefile = control_plane.folder / "Corefile"
    corefile.write_text(f"""\
. {{
    bind {DNS_ADDRESS}
    kubernetes {DNS_DOMAIN} in-addr.arpa ip6.arpa {{
        kubeconfig {json.dumps(str(control_plane.kubeconfig))}
    }}
}}
""")
    control_plane.ip(f"address replace {DNS_ADDRESS}/32 dev lo")
    server = control_plane.spawn(folder / "coredns", "-conf", corefile, name="coredns")
    server.wait_output("CoreDNS-", START_TIMEOUT_S)
    return server
