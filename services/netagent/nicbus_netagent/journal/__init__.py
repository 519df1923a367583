"""The record of each claim on the disk, from which its devices are restored."""

# What happens when the file is in trouble:
# - A newer format: netagent exits, and leaves the file untouched.
# - A corrupt file or row: it is set aside, with the Event JournalCorrupt. A device whose row was
#   lost is adopted from its running pod, and may come home without its earlier settings.
# - Deleted or replaced while netagent runs: it is written anew from memory, with the Event
#   JournalRewritten. Only a crash before that loses rows.
# - The folder behind the container's mount is deleted: nothing can be made in that mount, so the
#   rows go to the run folder and netagent exits. Its next container moves them back.
# - A slow disk: requests that need a write are answered `pending`, and share commits.
# - A full disk: prepare and attach are refused before the kernel is touched. Restores go on, but
#   their claims' addresses and profiles are released only once that has been written.
# - A reboot: rows of an earlier boot are not restored from. They only identify the device.
#
# A plan is not journalled, as it is a pure function of the config, snapshot and lease, which are.
