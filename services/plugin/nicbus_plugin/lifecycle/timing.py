"""The lifecycle's times. Several depend on each other, or on a limit of Kubernetes."""

from nicbus.base.backoff import Backoff

# One request to netagent. A frozen one shows only as a timeout; a busy one is `pending`.
REQUEST_S = 2.0
# Providers may take 12 s for each device. With a prepare, it must fit the kubelet's 45 s.
RESOLVE_S = 30.0
RELEASE_S = 5.0
# Reading a pod that the watch is yet to show. It must fit NRI's 1.3 s, and leave time to attach.
READ_POD_S = 0.6

# A prepare's check of the devices stands for a call that comes within this time.
FRESH_S = 0.5
# A fault that clears within this time is not worth an Event.
QUIET_S = 3.0
# Nor are this many addresses of a pool that turn out to be in use.
QUIET_CONFLICTS = 3

# Every pod on the node waits for each of the runtime's calls. A call waits for a move for as
# long as NRI allows, as moves are quick. For other work, or once a move is overdue, it waits less.
MOVE_OVERDUE_S = 1.3
BRIEF_WAIT_S = 0.3
LINK_WAIT_S = 0.03  # Enough for a virtual link. A real port takes seconds.

# A plugin that is stopping stays for an attach until the attach is this old.
ATTACH_HUNG_S = 10.0

# How long a pod's record outlasts the pod: the kubelet may still start one deleted by force.
REMEMBER_S = 120.0
# How long a pod that is about to start holds up an unprepare. An evicted pod may never start.
AWAIT_S = 60.0
# How long a sandbox may keep devices after its pod before the runtime is asked.
ABANDONED_S = 15.0
SANDBOX_STARTS_S = 5.0  # By then the runtime lists one that was starting at its Synchronize.
LONGEST_RELIST_PAUSE_S = 600.0
DETACH_QUIET_S = 10.0  # A detach or an unprepare that takes longer gets an Event.
GATHER_S = 0.05  # A burst of causes for reconciling is one round.
NETAGENT_PROBE_S = 0.25  # Between reconciles while netagent does not answer.
RESTORE_POLL_S = 5.0  # While an address waits for a restore that failed, or for a full disk.

QUICK = Backoff(0.05, 0.5, 1.5)  # The next try only asks netagent.
COSTLY = Backoff(2.0, 5.0, 1.5)  # It asks a provider, searches a pool or probes the network.
DISTURBING = Backoff(5.0, 15.0)  # It moves a link that has just been restored.
BACKGROUND = Backoff(0.5, 30.0)  # Nobody waits for it.
RELIST = Backoff(120.0, 3600.0, 4.0)  # A listing that failed may have held up every pod.
WAKES = Backoff(1.0, 60.0)  # Between the wakes of a pod that is refused again.
