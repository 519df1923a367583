"""A real Docker Engine on a lab host. It has no network, so images are built the offline way."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from nicbus_lab import cache, image_inputs, programs
from nicbus_lab.apt import output_of
from nicbus_lab.lab import Lab
from nicbus_lab.programs import Package
from nicbus_lab.shell import Arg

BASE_IMAGE = "nicbus.test/base:1"
SOCKET = "unix:///run/docker.sock"  # In the host's own /run: never the machine's engine.

PACKAGES = (
    Package(("dockerd",), (24, 0), debian="docker.io"),
    Package(("docker",), (24, 0), debian="docker-cli"),
    Package(("tini-static",), debian="tini"),
    # conda-forge's build does not know its own version.
    Package(("docker-compose",), (), ("version",), conda=("docker-compose",), search=""),
    *programs.NODE,
)


def fetch(checkout: Path) -> None:
    """Fetch, side by side, all that an engine and a build need. It is kept in the lab's cache."""
    with ThreadPoolExecutor() as pool:
        for job in (
            pool.submit(programs.require, PACKAGES),
            pool.submit(image_inputs.base_archive),
            pool.submit(image_inputs.wheelhouse, checkout),
        ):
            job.result()


def copy_checkout(checkout: Path, to: Path) -> Path:
    """What a clean clone would hold, with the wheelhouse added."""
    listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in output_of("git", "-C", checkout, *listing).split("\0"):
        if (checkout / name).is_file():
            (to / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(checkout / name, to / name)
    shutil.copytree(image_inputs.wheelhouse(checkout), to / "wheelhouse")
    return to


class Engine:
    """It starts with BASE_IMAGE, and ends with its lab."""

    def __init__(self, lab: Lab) -> None:
        programs.require(PACKAGES)
        self.host = lab.add_host("docker", own_cgroups=True)
        self.host.env = {k: v for k, v in self.host.env.items() if not k.startswith("DOCKER_")} | {
            "DOCKER_HOST": SOCKET,
            "DOCKER_CONFIG": str(self.host.folder / "client"),
            "DOCKER_BUILDKIT": "0",
            "COMPOSE_BAKE": "false",
        }
        # Layers are many small files: on a slow disk, writing and deleting them takes minutes.
        self.host.sh("mkdir -p /var/lib/docker && mount -t tmpfs tmpfs /var/lib/docker")
        config = self.host.folder / "daemon.json"
        config.write_text("{}")
        daemon = self.host.spawn(
            *("dockerd", f"--config-file={config}", f"--host={SOCKET}"),
            *("--bridge=none", "--iptables=false", "--ip6tables=false", "--userland-proxy=false"),
            f"--init-path={cache.bin_dir() / 'tini-static'}",
        )
        daemon.wait_output("API listen on")
        self.docker("import", image_inputs.base_archive(), BASE_IMAGE)

    def docker(self, *args: Arg) -> str:
        return self.host.run("docker", *args, timeout_s=600)
