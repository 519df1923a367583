"""The journal on its disk, and the folders under /run."""

import errno

from nicbus_netagent.journal.database import JournalError


class Disk:
    def __init__(self, node):
        self.clock = node.clock
        self.chance = node.random("disk")
        self.committed, self.flushed, self.notes = {}, {}, {}
        self.has_vanished = False
        self.slow_until = self.full_until = self.run_full_until = 0.0
        self.folders = {}

    def files(self, path):
        return self.folders.setdefault(path, {})

    def reboot(self):
        self.committed = dict(self.flushed)
        for files in self.folders.values():
            files.clear()

    def is_recorded(self, name):
        return any(device.name == name for row in self.committed.values() for device in row.devices)

    def has_nic(self, mac):
        devices = (device for row in self.committed.values() for device in row.devices)
        return any(device.device.mac == mac for device in devices)

    def write_s(self):
        return 2.0 if self.clock.now < self.slow_until else 0.0002 + self.chance.random() * 0.001


class Journal:
    """netagent's `Storage`."""

    def __init__(self, disk, process):
        self._disk, self._process = disk, process
        self.records = dict(disk.committed)

    def commit(self, changes):
        disk = self._disk
        self._process.step(disk.write_s() if changes or disk.has_vanished else 0)
        if disk.clock.now < disk.full_until and (changes or disk.has_vanished):
            raise JournalError("can't write the journal: database or disk is full")
        is_durable = False
        for uid, record in changes.items():
            before = self.records.pop(uid, None)
            if record:
                self.records[uid] = record
                is_durable |= any(h not in (before.holds if before else ()) for h in record.holds)
        had_vanished, disk.has_vanished = disk.has_vanished, False
        disk.committed = dict(self.records)
        if is_durable or had_vanished:
            disk.flushed = disk.committed
        self._process.step()
        return "the journal had vanished, and was written anew" if had_vanished else ""

    def note(self, name, kind):
        return self._disk.notes.get(name)

    def set_note(self, name, value):
        self._process.step(self._disk.write_s())
        if self._disk.clock.now < self._disk.full_until:
            raise JournalError("can't write the journal: database or disk is full")
        self._disk.notes[name] = value

    def flush(self):
        committed = self._disk.committed
        self._process.step(self._disk.write_s())
        if not self._disk.has_vanished and committed is self._disk.committed:
            self._disk.flushed = committed


class Folder:
    """The plugin's `Folder`. Each write replaces a file whole."""

    def __init__(self, disk, process, path):
        self._disk, self._process, self._files = disk, process, disk.files(path)

    def names(self):
        return sorted(self._files)

    def read(self, name):
        if name not in self._files:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", name)
        return self._files[name]

    def write(self, name, content):
        self._process.step()
        if self._disk.clock.now < self._disk.run_full_until:
            raise OSError(errno.ENOSPC, "No space left on device")
        self._files[name] = content

    overwrite = write

    def remove(self, name):
        self._process.step()
        self._files.pop(name, None)
