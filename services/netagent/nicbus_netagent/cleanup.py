"""`nicbus cleanup`: restore every device in the journal, with no bus and no cluster."""

import asyncio
import contextlib
import sys

from msgspec.structs import replace

from nicbus import flags, log
from nicbus.messages import Refused
from nicbus.settings import Settings
from nicbus_netagent import pins
from nicbus_netagent.claims import homing, releasing, wiring
from nicbus_netagent.claims.ledger import Ledger
from nicbus_netagent.journal import FILE_NAME, Journal, JournalError
from nicbus_netagent.records import ClaimRecord, DeviceRecord


async def _release_lease(device: DeviceRecord) -> None:
    with contextlib.suppress(OSError, Refused):  # It then runs out by itself.
        async with wiring.open_port(device, carrier_timeout_s=0) as port:
            await releasing.release_lease(device, port)


def _clean(record: ClaimRecord, ledger: Ledger, pinned: pins.Pins, settings: Settings) -> bool:
    """False where a device is still away."""
    away = [device.name for device in record.devices if device.needs_restore]
    source = (
        f" from running pod {record.sandbox.pod}"
        if record.sandbox and pins.is_alive(record)
        else ""
    )
    record = ledger.save_if_possible(replace(record, attached=False, prepared=False, released=True))
    record, failures = homing.restore_claim(record, pinned, settings.sysfs_root)
    for name in away:
        if name in failures:
            print(f"{name}: NOT restored: {failures[name]}", file=sys.stderr)
        else:
            print(f"{name}: restored{source} (claim {record.claim})")
    for device in record.devices:
        is_home = not device.needs_restore and record.boot_id == ledger.boot_id
        if device.lease and is_home and not wiring.needs_waking(device):  # Nothing would undo that.
            asyncio.run(_release_lease(device))
    for hold in record.holds:
        what = hold.data.get("address", hold.key)
        print(
            f"claim {record.claim} still holds {hold.kind} {what}, which needs the cluster to free"
        )
    ledger.save_if_possible(
        replace(record, devices=tuple(d for d in record.devices if d.needs_restore))
    )
    return not failures


def main(argv: list[str]) -> int:
    settings = flags.parse("cleanup", argv)
    log.configure("cleanup", settings.v, settings.log_format)
    try:
        if not (settings.state_dir / FILE_NAME).exists():
            print(f"there is no journal in {settings.state_dir}, so there is nothing to restore")
            return 0
        with contextlib.closing(Journal(settings.state_dir)) as journal:
            for damage in journal.damage:
                print(damage, file=sys.stderr)
            ledger, pinned = Ledger(journal), pins.Pins(settings.run_dir)
            whole = [_clean(record, ledger, pinned, settings) for record in ledger]
            pinned.keep_only(record.sandbox.id for record in ledger if record.sandbox)
    except (JournalError, OSError) as error:
        print(f"nicbus cleanup: {error}", file=sys.stderr)
        return 1
    if not all(whole):
        print("Mend the cause and run `nicbus cleanup` again.", file=sys.stderr)
        return 1
    print("every device is home")
    return 1 if journal.damage else 0
