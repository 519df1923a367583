"""One Docker Engine, and one build of the image, for the tests that are in the group "docker"."""

import pytest

from nicbus import __version__
from nicbus_lab import docker
from nicbus_lab.lab import Lab

REPOSITORY = "nicbus.test/nicbus"


@pytest.fixture(scope="session")
def docker_lab(pytestconfig):
    docker.fetch(pytestconfig.rootpath)
    with Lab() as lab:
        yield lab


@pytest.fixture(scope="session")
def engine(docker_lab):
    return docker.Engine(docker_lab)


@pytest.fixture(scope="session")
def checkout(docker_lab, pytestconfig):
    return docker.copy_checkout(pytestconfig.rootpath, docker_lab.folder / "checkout")


@pytest.fixture(scope="session")
def image(engine, checkout):
    base = f"BASE={docker.BASE_IMAGE}"
    engine.host.run("make", "-C", checkout, "image", f"IMAGE={REPOSITORY}", base, timeout_s=600)
    return f"{REPOSITORY}:{__version__}"
