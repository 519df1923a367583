"""`nicbus cleanup`: restore every device in the journal, with no bus and no cluster."""

import asyncio
import contextlib
import sys

from msgspec.structs import replace

from nicbus import flags, log
from nicbus.messages import Refused
from nicbus_netagent.claims import restore
from nicbus_netagent.claims.agent import is_alive
from nicbus_netagent.claims.seams import Kernel
from nicbus_netagent.claims.store import ClaimStore
from nicbus_netagent.device.steps import StepFailed
from nicbus_netagent.journal import Journal, JournalError, has_journal, open_journal
from nicbus_netagent.linux import LinuxKernel
from nicbus_netagent.records import ClaimRecord


async def _clean(record: ClaimRecord, store: ClaimStore, kernel: Kernel) -> bool:
    """False where a device is still away."""
    is_running = is_alive(kernel, record)
    source = f" from running pod {record.sandbox.pod}" if record.sandbox and is_running else ""
    record = restore.begun(replace(record, prepared=False, released=True))
    await store.transition(record, required=False)
    results = restore.restore_each(kernel, record, range(len(record.devices)))
    for position, result in results.items():
        device = record.devices[position]
        if isinstance(result, StepFailed):
            print(f"{device.name}: NOT restored: {result}", file=sys.stderr)
        else:
            news = restore.describe(device, result) or f"{device.name}: restored{source}"
            print(f"{news} (claim {record.claim})")
    record = restore.ended(record, results)
    for device in record.devices:
        is_here = not device.needs_restore and record.boot_id == store.boot_id
        if device.lease and is_here and not kernel.needs_waking(device):  # Nothing would undo that.
            with contextlib.suppress(OSError, Refused):  # It then runs out by itself.
                await kernel.release_lease(device)
    for hold in record.holds:
        what = hold.data.get("address", hold.key)
        print(
            f"claim {record.claim} still holds {hold.kind} {what}, which needs the cluster to free"
        )
    away = tuple(device for device in record.devices if device.needs_restore)
    await store.transition(replace(record, devices=away), required=False)
    return not away


async def _clean_all(journal: Journal, kernel: Kernel) -> bool:
    store = ClaimStore(journal, kernel.boot_id)
    whole = [await _clean(record, store, kernel) for record in store]
    kernel.keep_only_pins(store.sandbox_ids())
    return all(whole)


def main(argv: list[str]) -> int:
    settings = flags.parse("cleanup", argv)
    log.configure("cleanup", settings.v, settings.log_format)
    try:
        if not has_journal(settings):
            print(f"there is no journal in {settings.state_dir}, so there is nothing to restore")
            return 0
        with contextlib.closing(open_journal(settings)) as journal:
            for damage in journal.damage:
                print(damage, file=sys.stderr)
            is_whole = asyncio.run(_clean_all(journal, LinuxKernel(settings)))
    except (JournalError, OSError) as error:
        print(f"nicbus cleanup: {error}", file=sys.stderr)
        return 1
    if not is_whole:
        print("Mend the cause and run `nicbus cleanup` again.", file=sys.stderr)
        return 1
    print("every device is home")
    return 1 if journal.damage else 0
