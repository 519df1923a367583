pytest_plugins = [
    "tests.support.bus",
    "tests.support.clusters",
    "tests.support.hosts",
    "tests.support.logs",
    "tests.support.order",
]
