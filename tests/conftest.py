pytest_plugins = [
    "tests.support.agent",
    "tests.support.bus",
    "tests.support.clusters",
    "tests.support.guests",
    "tests.support.hosts",
    "tests.support.logs",
    "tests.support.order",
    "tests.support.stage",
]
