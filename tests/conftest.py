from nicbus.base.imports import trim_libraries

trim_libraries()  # As each command does, so that tests run what a node runs.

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
