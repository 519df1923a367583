"""A throwaway Kubernetes cluster and a QEMU guest, for the demo and the tests.

The control plane, each node and the switch are machines (`machine`): namespaces over this
machine's files. A keeper (`keeper`) removes each when its owner ends, even by SIGKILL. A node's
uplink is on one bridge of the switch and its NICs on another (`network`). Pods on different nodes
reach each other only over NICs. A node that is off turns unreachable, and nothing evicts its pods.

    198.18.0.1      the API server
    198.18.0.10     CoreDNS, where it is started
    198.18.1.0/24   uplinks: the control plane is .1, and node1 is .11
    198.19.0.0/16   the pods' eth0

Nothing is installed. `programs` links or unpacks each program into the lab's folder; delete that
folder to choose them afresh.

The guest (`guest`) has what a host's kernel may lack. It is emulated, needs an amd64 Debian host,
and has no udev, so load its modules by hand: `modprobe -a rdma_rxe rdma_ucm`. A VM node
(`vm_node`) is the guest with a kubelet, and nicbus takes a minute or two to start there. With
cgroup v2, only the VM node and the code that makes and removes a node's cgroups have been run.
"""
