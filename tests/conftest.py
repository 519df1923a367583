from hypothesis import HealthCheck, settings

from nicbus.base.imports import trim_libraries

trim_libraries()  # As each command does, so that tests run what a node runs.

# Hypothesis would fail a test for being slow, and a busy machine makes any test slow.
settings.register_profile("untimed", deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("untimed")

pytest_plugins = [
    "tests.support.agent",
    "tests.support.bus",
    "tests.support.clusters",
    "tests.support.controller",
    "tests.support.converted",
    "tests.support.examples",
    "tests.support.guests",
    "tests.support.hosts",
    "tests.support.logs",
    "tests.support.order",
    "tests.support.stage",
]
