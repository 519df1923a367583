"""The product's plugin, controller and claim logic, run against models on a virtual clock.

These run as they are: all of the plugin but its sockets; netagent's `claims`, `monitor` and the
decisions of `verify` and discovery; the publisher's choice of what to offer; and the controller.

`kubelet` follows kubelet 1.34, with its retry times and its DRA manager's races. `runtime` follows
containerd 1.7 and 2.3, and CRI-O, whose behaviour is taken from its source. `cluster` is the API
server and Kubernetes' controllers, and `kernel` the links and the network beyond them.

`generate` makes episodes of one node, of two nodes on the same pools, and of either with policies.
`promises` has the checks. A limit on a time counts from the end of the last fault. A check that
allows an exception counts it, and a run prints those counts. With the defaults and CDI on, no
exception excuses a container in a sandbox that never had its devices.

Left to the lab: netlink and each kind's attach and restore, RDMA, VFs, sockets and their framing,
SQLite, the events service, the layout of slices, adoption, nftables, egress rules, Services and
the chart.
"""
