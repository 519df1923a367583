"""`nicbus cleanup`: restore every device in the journal, with no bus and no cluster."""

import argparse
import asyncio
import contextlib
import sys

from msgspec.structs import replace

from nicbus.base.errors import Fatal
from nicbus.base.text import count, escape
from nicbus.bus.messages import Refused
from nicbus.service import log
from nicbus.settings import flags
from nicbus.settings.model import Settings
from nicbus_netagent.claims import restore
from nicbus_netagent.claims.netns import is_alive
from nicbus_netagent.claims.restorer import Restorer, Results
from nicbus_netagent.claims.store import ClaimStore
from nicbus_netagent.device import kinds
from nicbus_netagent.device.steps import StepFailed
from nicbus_netagent.journal.database import Journal, JournalError, has_journal, open_journal
from nicbus_netagent.journal.records import ClaimRecord
from nicbus_netagent.linux.host_probes import LinuxHostProbes
from nicbus_netagent.linux.mover import LinuxMover
from nicbus_netagent.linux.namespaces import LinuxNamespaces


class Cleanup:
    def __init__(self, journal: Journal, settings: Settings) -> None:
        self._namespaces = LinuxNamespaces(settings.run_dir)
        self._store = ClaimStore(journal, self._namespaces.boot_id)
        self._restorer = Restorer(LinuxMover(settings, self._namespaces))
        self._probes = LinuxHostProbes(settings)
        self._needed_pins: set[str] = set()  # Of sandboxes that may still have a device.
        self.leftovers = 0

    def report_leftover(self, message: str) -> None:
        self.leftovers += 1
        print(escape(message), file=sys.stderr)

    def refuse_running_pods(self) -> None:
        """Raises Fatal."""
        uses = [
            f"  pod {record.sandbox.pod} has {', '.join(device.name for device in record.devices)}"
            f" (claim {record.claim})"
            for record in self._store
            if record.sandbox and is_alive(self._namespaces, record)
        ]
        if uses:
            advice = (
                "Delete those pods first. To take their devices away, use --force (in the chart, "
                "forceCleanup=true)."
            )
            heading = "running pods have devices, so nothing was changed:"
            raise Fatal("\n".join([heading, *map(escape, uses), advice]))

    async def run(self) -> None:
        for record in self._store:
            await self._clean(record)
        self._namespaces.keep_only_pins(self._needed_pins)

    async def _clean(self, record: ClaimRecord) -> None:
        results = await self._restore(record)
        # A lost device stays in the journal, so that a later run does not report success.
        home: Results = {
            position: result
            for position, result in results.items()
            if not isinstance(result, StepFailed) and not result.lost
        }
        record = restore.ended(_released(record), home)
        await self._release_leases(record)
        for hold in record.holds:
            self.report_leftover(
                f"claim {record.claim} still holds {hold.kind} {hold.data.get('address', hold.key)}"
                ", which only a running nicbus frees"
            )
        away = tuple(device for device in record.devices if device.needs_restore)
        await self._store.transition(replace(record, devices=away), required=False)

    async def _restore(self, record: ClaimRecord) -> Results:
        sandbox, is_running = record.sandbox, is_alive(self._namespaces, record)
        source = f" from running pod {sandbox.pod}" if sandbox and is_running else ""
        record = _released(record)
        await self._store.transition(record, required=False)
        results = await self._restorer.run(record, range(len(record.devices)))
        for position, device in enumerate(record.devices):
            result, claim = results.get(position), f"(claim {record.claim})"
            if isinstance(result, StepFailed):
                self.report_leftover(f"{device.name}: NOT restored: {result} {claim}")
                self._needed_pins.update([sandbox.id] if sandbox else [])
            elif result is None:
                if device.interface and device.interface.lost:
                    self.report_leftover(f"device {device.name} is lost: it left its pod {claim}")
            elif difference := restore.describe(device, result):
                self.report_leftover(f"{difference} {claim}")
            else:
                print(escape(f"{device.name}: restored{source} {claim}"))
        return results

    async def _release_leases(self, record: ClaimRecord) -> None:
        for device in record.devices:
            is_here = not device.needs_restore and record.boot_id == self._store.boot_id
            # Nothing would undo the waking.
            if device.lease and is_here and not kinds.of(device).needs_waking(device):
                with contextlib.suppress(OSError, Refused):  # It then runs out by itself.
                    await self._probes.release_lease(device)


def _released(record: ClaimRecord) -> ClaimRecord:
    return restore.begun(replace(record, prepared=False, released=True))


async def _count_leftovers(settings: Settings, *, force: bool) -> int:
    """Clean the node. Raises Fatal, JournalError and OSError."""
    had_journal, pins = has_journal(settings), list((settings.run_dir / "pins").glob("*"))
    if not had_journal and not pins:
        print(f"there is no journal in {settings.state_dir}, so there is nothing to restore")
        return 0
    with contextlib.closing(open_journal(settings)) as journal:
        cleanup = Cleanup(journal, settings)
        for damage in journal.damage:
            cleanup.report_leftover(damage)
        if not force:
            cleanup.refuse_running_pods()
        await cleanup.run()
    if not had_journal:
        cleanup.report_leftover(
            f"there is no journal in {settings.state_dir}, so the devices in "
            f"{count(len(pins), 'pinned namespace')} were not restored: check the node's links"
        )
    if not cleanup.leftovers:
        print("every device is home")
    return cleanup.leftovers


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nicbus cleanup",
        description="Restore every device in the node's journal.",
        add_help=False,
        allow_abbrev=False,
    )
    parser.add_argument(
        "--force", action="store_true", help="also take devices out of running pods"
    )
    return parser


#: It runs as root on the node, needs no bus and no cluster, and never runs beside a netagent. It
#: also takes [the services' flags](#the-services-flags).
#: @exit 0: Every device is back as it was.
#: @exit 1: A running pod has a device. Or something is left: a device that is lost or changed, an
#: address or a profile that is still held, or a damaged journal.
def main(argv: list[str]) -> int:
    options, common_flags = build_parser().parse_known_args(argv)
    settings = flags.parse("cleanup", common_flags)
    log.configure("cleanup", settings.v, settings.log_format)
    try:
        leftovers = asyncio.run(_count_leftovers(settings, force=options.force))
    except (Fatal, JournalError, OSError) as error:
        print(f"nicbus cleanup: {error}", file=sys.stderr)
        return 1
    if leftovers:
        print(
            f"nicbus cleanup: {count(leftovers, 'leftover')}. Mend the cause and run it again, or "
            f"give up on what is left by deleting the journal in {settings.state_dir}.",
            file=sys.stderr,
        )
    return int(bool(leftovers))
