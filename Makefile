# `demo`, `test`, `matrix` and `quick` need root. Every target sets up what it needs.
## The Python that .venv is made of. It must be 3.11 or later.
PYTHON ?= python3
## How many tests run at once. `make quick` runs twice as many by default, as its tests often wait.
WORKERS ?= 4
VERSION := $(shell sed -n 's/^__version__ = "\(.*\)".*/\1/p' nicbus/__init__.py)
## The image's name. With no tag, it gets the version.
IMAGE ?= nicbus
# An IMAGE with no tag gets the version, which is the tag that the chart asks for.
TAGGED = $(IMAGE)$(if $(findstring :,$(notdir $(IMAGE))),,:$(VERSION))
## What `make push` builds for, with `docker buildx`.
PLATFORMS ?= linux/amd64,linux/arm64
BUILD = $(if $(BASE),--build-arg BASE=$(BASE)) --tag $(TAGGED) .
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
PYTEST = $(BIN)/pytest -n $(WORKERS) --dist loadgroup --no-loadscope-reorder
## The Debian releases whose kernels `make matrix` boots. `NICBUS_LAB_KERNEL` chooses one for any guest.
KERNELS ?= bullseye bookworm trixie trixie-backports
ON_EACH_KERNEL := tests/guest/on_each_kernel.py tests/guest/test_sriov.py
ON_EACH_RUNTIME := $(addprefix tests/cluster/test_,attach.py runtimes.py faults_pods.py)

.PHONY: help demo test matrix quick sim soak bench bench-controller bench-fabric bench-fleet bench-policy bench-pools bench-services bench-tools docs reference lint format venv constraints image push install-yaml

help: ## list the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | expand -t 14

demo: $(READY) ## show nicbus at work on a throwaway cluster
	@$(BIN)/nicbus demo

test: $(READY) ## run every test; ARGS go to pytest
	@$(call need,git,command -v git)
	@$(BIN)/nicbus lab setup --guest --containerd2
	$(PYTEST) --durations=15 $(ARGS)

matrix: $(READY) ## test netagent on each of KERNELS, reboots of the VM node, and both containerds
	@failed=; for kernel in $(KERNELS); do echo "== the kernel of $$kernel"; \
		NICBUS_LAB_KERNEL=$$kernel $(BIN)/pytest $(ON_EACH_KERNEL) $(ARGS) || failed="$$failed $$kernel"; \
	done; \
	echo "== reboots"; $(BIN)/pytest tests/vm/reboots.py $(ARGS) || failed="$$failed reboots"; \
	echo "== containerd 1.7"; $(PYTEST) $(ON_EACH_RUNTIME) $(ARGS) || failed="$$failed containerd-1.7"; \
	echo "== containerd 2"; $(PYTEST) $(ON_EACH_RUNTIME) --containerd2 $(ARGS) || failed="$$failed containerd-2"; \
	[ -z "$$failed" ] || { echo "failed on:$$failed" >&2; exit 1; }

ifeq ($(origin WORKERS),file)
quick: WORKERS = 8
endif
quick: $(READY) ## run the tests that need no cluster and no guest
	$(PYTEST) tests/unit tests/kernel $(ARGS)

# The image has the distribution's Python, and other builds can be much slower. So where there is
# one, the benchmark runs on it: in a venv of its own, unless .venv is of that Python.
DISTRO_PYTHON = $(shell /usr/bin/python3 -c 'import sys; sys.version_info < (3, 11) or print(sys.executable)' 2>/dev/null)
BENCH_PYTHON = $(or $(if $(filter file,$(origin PYTHON)),$(DISTRO_PYTHON)),$(shell command -v $(PYTHON)))
BENCH_VENV = $(if $(filter $(realpath $(BENCH_PYTHON)),$(realpath $(BIN)/python)),$(VENV),build/venvs$(BENCH_PYTHON))

bench: ## time nicbus on the lab's cluster; PEER names a DraNet binary to compare
	@$(MAKE) --silent --no-print-directory venv VENV=$(BENCH_VENV) PYTHON=$(BENCH_PYTHON) >&2
	@$(BENCH_VENV)/bin/python -m bench $(if $(PEER),--peer "$(PEER)") $(ARGS)

sim: $(READY) ## run the lifecycle against models, under random faults; ARGS=--help lists its options
	$(BIN)/python -m tests.sim $(ARGS)

soak: $(READY) ## churn pods under random faults; ARGS=--help lists its options
	$(BIN)/python -m nicbus_lab.soak $(ARGS)

bench-fleet: $(READY) ## simulate 200 publishers against a real API server
	$(BIN)/python -m bench.scale_out $(ARGS)

bench-controller: $(READY) ## measure the controller at 500 invented nodes and 20,000 claims
	$(BIN)/python -m bench.controller $(ARGS)

bench-fabric: $(READY) ## time nicbus test on four nodes, and on 500 invented ones
	$(BIN)/python -m bench.fabric $(ARGS)

bench-policy: $(READY) ## measure network policy, with 10,000 invented peers
	$(BIN)/python -m bench.policy $(ARGS)

bench-pools: $(READY) ## fill pools of 1,000 and 10,000 addresses from 50 simulated nodes
	$(BIN)/python -m bench.pools $(ARGS)

bench-services: $(READY) ## time Services: a dead link, and 5,000 invented endpoints
	$(BIN)/python -m bench.services $(ARGS)

bench-tools: $(READY) ## time get, explain and check on 500 invented nodes, and a scrape of 1,000 devices
	$(BIN)/python -m bench.tools $(ARGS)

docs: $(READY) ## build the manual as a site in build/site; a broken link fails it
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

reference: $(READY) ## write docs/reference and docs/config.schema.json anew from the code
	$(BIN)/python -m docgen

lint: $(READY) ## check style, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY) ## mend what ruff can
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

venv: $(READY) ## make .venv, with the versions in constraints.txt

constraints: ## pin the newest versions that pyproject.toml allows
	rm -rf build/pins && $(PYTHON) -m venv build/pins
	build/pins/bin/pip install --quiet --editable '.[dev]'
	build/pins/bin/pip freeze --exclude-editable >build/pins/frozen
	{ echo '# Written by `make constraints`.'; cat build/pins/frozen; } >constraints.txt
	rm -rf build/pins

image: ## build the image for this machine; IMAGE names it, BASE is its base
	docker build $(BUILD)

push: ## build the image for PLATFORMS and push it as IMAGE
	@case '$(IMAGE)' in */*) ;; *) echo "say where: make push IMAGE=REGISTRY/nicbus" >&2; exit 1; esac
	docker buildx build --platform $(PLATFORMS) --push $(BUILD)

install-yaml: $(READY) ## give the chart the package's version, and render k8s/install.yaml from it
	sed -i -e 's/^version: .*/version: $(VERSION)/' -e 's/^appVersion: .*/appVersion: "$(VERSION)"/' k8s/nicbus/Chart.yaml
	$(BIN)/python -m nicbus_lab.image_chart

# $(call need,DEBIAN-PACKAGE,CHECK) installs the package if the check fails.
need = { $(2); } >/dev/null 2>&1 || { \
	[ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null \
		|| { echo "$(1) is missing: install it, or on Debian run this with sudo" >&2; exit 1; }; \
	echo "installing $(1)"; apt-get -qq update; \
	DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends $(1) >/dev/null; }

$(READY): pyproject.toml constraints.txt
	@$(call need,python3-venv,$(PYTHON) -c 'import ensurepip')
	@$(call need,ca-certificates,test -d /etc/pki -o -s /etc/ssl/certs/ca-certificates.crt)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' \
		|| { echo "nicbus needs Python 3.11 or later: name one with PYTHON=" >&2; exit 1; }
	@echo "installing nicbus and its Python packages in $(VENV)"
	@test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	@$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt --editable '.[dev]'
	@touch $@
