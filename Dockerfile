# Every package is a binary one, so this builds for amd64 and arm64 alike, with no compiler.
# docs/guides/install.md shows how to build with no network.

# Debian 13 or later, or another apt system with Python 3.11 and nats-server 2.10 or later.
ARG BASE=debian:trixie-slim

FROM ${BASE} AS system
RUN set -e; \
    packages="ca-certificates nats-server pci.ids python3 python3-venv"; \
    if ! dpkg -s $packages >/dev/null 2>&1; then \
        apt-get update; \
        DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $packages; \
        rm -rf /var/lib/apt/lists/*; \
    fi; \
    dpkg --compare-versions "$(nats-server --version | sed 's/.*: v//')" ge 2.10 \
        || { echo "this base's nats-server is older than 2.10" >&2; exit 1; }
# Debian has no bytecode for -OO, which the services run with.
RUN python3 -m compileall -q -j0 -o2 "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"

FROM system AS build
ARG PIP_INDEX_URL
ENV PIP_CONSTRAINT=/src/constraints.txt PIP_ONLY_BINARY=:all: PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_CONFIG_FILE=/src/pip.conf
WORKDIR /src
# The brackets make the folder optional. If it is there, its wheels are used and no index is.
COPY pyproject.toml constraints.txt wheelhous[e] ./
RUN set -e; \
    if ls ./*.whl >/dev/null 2>&1; then printf '[global]\nno-index = 1\nfind-links = /src\n' >pip.conf; fi; \
    python3 -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' >requirements.txt; \
    python3 -m venv /opt/nicbus; \
    /opt/nicbus/bin/pip install --requirement requirements.txt
COPY README.md ./
COPY k8s/nicbus k8s/nicbus
COPY cli cli
COPY lab lab
COPY nicbus nicbus
COPY services services
# pip compiles the bytecode, which a container with a read-only root could not cache.
RUN /opt/nicbus/bin/pip install --no-deps . && /opt/nicbus/bin/pip uninstall --yes pip
# The lab makes throwaway clusters, and has no place on a real one's nodes.
ARG WITH_LAB
RUN [ -n "$WITH_LAB" ] || rm -r /opt/nicbus/lib/python3*/site-packages/nicbus_lab
# The services run with -OO, which has bytecode of its own. They load none of the API's classes.
RUN python3 -m compileall -q -j0 -o2 -x 'kubernetes_asyncio/client/(api|models)/[^_]' /opt/nicbus/lib

FROM system
COPY --from=build /opt/nicbus /opt/nicbus
ENV PATH=/opt/nicbus/bin:$PATH
# For compose.yaml alone, which needs the lab's cluster in the image.
ARG WITH_LAB
RUN if [ -n "$WITH_LAB" ]; then \
        apt-get update \
        && NICBUS_LAB_DIR=/opt/lab python -m nicbus_lab.compose_node fetch \
        && rm -rf /var/lib/apt/lists/* /root/.cache; \
    fi
ENTRYPOINT ["nicbus"]
CMD ["help"]
