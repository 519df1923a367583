"""Debian packages, unpacked into a folder. Nothing is installed on the machine."""

import getpass
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from nicbus_lab.errors import LabError

KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
# As on the running system, /bin, /sbin and /lib are the ones under /usr.
MERGE_USR = r"s,^\./\(s\?bin\|lib\)\(/\|$\),./usr/\1\2,S"


def output_of(*argv: str | Path, cwd: Path | None = None) -> str:
    """Run a set-up step. Its failure is told in one line."""
    try:
        done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        raise LabError(f"{argv[0]} is not installed") from None
    if done.returncode:
        last = (done.stderr.strip() or done.stdout.strip() or "no output").splitlines()[-1]
        raise LabError(f"{Path(argv[0]).name} failed: {last}")
    return done.stdout


def debian_mirror() -> str:
    """The Debian archive that this machine already uses."""
    targets = output_of("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
    for uri in targets.split():
        if re.search(r"/debian(/|\.list/?)$", uri) and KEYRING.exists():
            return uri
    raise LabError("this machine's apt sources name no Debian archive")


class Apt:
    """apt, with package lists of its own."""

    def __init__(self, folder: Path, suites: Sequence[str], prefer: str) -> None:
        self._folder = folder
        for name in ("lists/partial", "cache/archives/partial", "empty"):
            (folder / name).mkdir(parents=True)
        settings = {
            "Dir::State::lists": folder / "lists",
            "Dir::State::extended_states": folder / "extended_states",
            "Dir::Cache": folder / "cache",
            "Debug::NoLocking": "true",
            "Acquire::Languages": "none",
            "Acquire::Retries": "2",
            "APT::Sandbox::User": getpass.getuser(),
        }
        if prefer:
            settings["APT::Default-Release"] = prefer
        if suites:
            mirror = debian_mirror()
            lines = (f"deb [signed-by={KEYRING}] {mirror} {suite} main\n" for suite in suites)
            (folder / "sources.list").write_text("".join(lines))
            settings["Dir::Etc::sourcelist"] = folder / "sources.list"
            settings["Dir::Etc::sourceparts"] = folder / "empty"
        hooks = ("APT::Update::Post-Invoke", "APT::Update::Post-Invoke-Success")
        cleared = (*hooks, "Acquire::IndexTargets::deb::DEP-11")
        (folder / "conf").write_text(
            "".join(f"#clear {name};\n" for name in cleared)
            + "".join(f'{name} "{value}";\n' for name, value in settings.items())
        )
        self._get("update", *(["--error-on=any"] if suites else []))

    def _get(self, *args: str, cwd: Path | None = None) -> None:
        output_of("apt-get", "-c", self._folder / "conf", "-qq", *args, cwd=cwd)

    def query(self, *args: str) -> str:
        return output_of("apt-cache", "-c", self._folder / "conf", *args)

    def version(self, package: str) -> str:
        """The upstream version on offer, or "" if there is no such package."""
        candidate = re.search(r"Candidate: (?:\d+:)?(\d\S*)", self.query("policy", package))
        return candidate[1] if candidate else ""

    def unpack(self, packages: Sequence[str], into: Path, *, dependencies: bool = False) -> None:
        """Unpack `packages` and, if asked, those of their dependencies that the machine lacks."""
        archives = self._folder / "cache/archives"
        if dependencies:
            only_fetch = ("--download-only", "--reinstall", "--no-install-recommends")
            self._get("install", *only_fetch, *packages)
        else:
            self._get("download", *packages, cwd=archives)
        into.mkdir(parents=True, exist_ok=True)
        tar = self._folder / "package.tar"
        for deb in archives.glob("*.deb"):
            with tar.open("wb") as file:
                subprocess.run(["dpkg-deb", "--fsys-tarfile", deb], stdout=file, check=True)
            output_of("tar", "-xf", tar, "-C", into, "--transform", MERGE_USR)
            deb.unlink()


@contextmanager
def sources(*suites: str, prefer: str = "") -> Iterator[Apt]:
    """The named Debian suites or, with none, the machine's own apt sources."""
    if not shutil.which("apt-get"):
        raise LabError("this machine has no apt")
    with tempfile.TemporaryDirectory(prefix="nicbus-apt-") as folder:
        yield Apt(Path(folder), suites, prefer)


def library_path(root: Path) -> str:
    """Where the shared libraries of the packages unpacked in `root` are."""
    return ":".join(str(folder) for folder in root.glob("usr/lib/*-linux-*"))
