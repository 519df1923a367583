"""Runs `nicbus` with netagent's writes to the kernel made fatal or slow.

`Driver(machine, command=HURT)` reads its orders from ORDERS on the machine, at each write:
    die 7       SIGKILL itself just before its 7th write since the file last changed
    moved       SIGKILL itself just after it has moved a link
    slow 0.5    take this long over each move of a link
    slow 2 fail likewise, and then fail to add an address, once
    hold        hold up each move of a link until the orders change, and note it in HELD
    disk        hold up each write to the journal until the orders change
"""

import errno
import os
import signal
import sys
import time
from pathlib import Path

HURT = (sys.executable, "-P", __file__)
ORDERS = "/run/hurt"
HELD = "/run/hurt-held"

_NEW_ADDRESS = 20


def _orders():
    try:
        return Path(ORDERS).read_text().split(), os.stat(ORDERS).st_mtime_ns
    except FileNotFoundError:
        return [], 0


def _die():
    os.unlink(ORDERS)
    os.kill(os.getpid(), signal.SIGKILL)


def _before_move(*_):
    if (orders := _orders()[0])[:1] == ["slow"]:
        time.sleep(float(orders[1]))
    if orders == ["hold"]:
        with open(HELD, "a") as file:
            file.write("a move\n")
        while _orders()[0] == ["hold"]:
            time.sleep(0.05)


def _before_commit(*_):
    while _orders()[0] == ["disk"]:
        time.sleep(0.05)


def _hurt_netagent():
    from nicbus_netagent.journal import database
    from nicbus_netagent.kernel import links, netlink, sysctls
    from nicbus_netagent.linux import pins

    writes = {}

    def before_write():
        orders, version = _orders()
        if orders[:1] == ["die"]:
            writes[version] = writes.get(version, 0) + 1
            if writes[version] == int(orders[1]):
                _die()

    def precede(owner, name, action):
        original = getattr(owner, name)

        def wrapped(*args, **kwargs):
            action(*args)
            return original(*args, **kwargs)

        setattr(owner, name, wrapped)

    def before_request(socket, kind, *_):
        is_route = socket._socket.proto == 0
        if is_route and kind % 4 != 2:  # Every fourth RTM_* is a read.
            before_write()
        if is_route and kind == _NEW_ADDRESS and "fail" in _orders()[0]:
            os.unlink(ORDERS)
            raise netlink.KernelError(errno.EIO, "the card has stopped answering")

    def move(*args, real_move=links.move, **target):
        real_move(*args, **target)
        if _orders()[0] == ["moved"]:
            _die()

    links.move = move
    precede(netlink.Netlink, "request", before_request)
    precede(links, "move", _before_move)
    precede(database.Journal, "_write", _before_commit)
    for owner, name in [
        (database.Journal, "_write"),
        (sysctls, "write_global"),
        (pins.Pins, "pin"),
        (pins.Pins, "unpin"),
    ]:
        precede(owner, name, lambda *_: before_write())


if __name__ == "__main__":
    from nicbus.base.imports import trim_libraries
    from nicbus_cli.main import run_command

    trim_libraries()
    if sys.argv[1] == "netagent":
        _hurt_netagent()
    raise SystemExit(run_command())
