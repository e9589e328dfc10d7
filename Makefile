# Every target installs what it needs, under .build/.
BUILD := $(CURDIR)/.build
COLLECTION := $(BUILD)/collections/ansible_collections/cpuserve/llm
PYTHON ?= python3
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
SYSTEM_TOOLS := podman runc mmdebstrap haproxy ssh g++ ip
SYSTEM_PACKAGES := podman runc mmdebstrap haproxy openssh-client g++ iproute2 debian-archive-keyring libnuma1 libtcmalloc-minimal4 python3-dev

# If one of the programs $(1) is missing, installs the packages $(2). The lock is for targets that run side by side.
install = for tool in $(1); do command -v $$tool >/dev/null || flock Makefile $(SUDO) sh -c \
	'apt-get update -q && DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends $(2)' || exit; done

export PATH := $(BUILD)/venv/bin:$(PATH):/usr/sbin
export PYTHONPATH := $(CURDIR)/tests:$(BUILD)/collections
export ANSIBLE_COLLECTIONS_PATH := $(BUILD)/collections
export LC_ALL := C.UTF-8

.NOTPARALLEL:
.PHONY: demo test quick lint unit test-host test-fleet test-faults test-real-fleet test-measuring oracle
.PHONY: test-changes test-swap test-maintenance test-healing test-mistakes test-soak test-embedded test-upgrade test-vm test-tutorial released-samples
.PHONY: test-install test-engine test-quantised test-company sanity versions
.PHONY: test-safety test-life-cycle bench-image test-disk-cache test-sglang test-ovms test-arm bench-sglang test-agents test-gguf
.PHONY: bench bench-grid bench-dtypes bench-no-change bench-planner bench-fleet-size bench-prediction bench-published
.PHONY: release-check release-parts docs pins clean tools system prometheus

demo: tools system ## Serve a small model from a throw-away container
	ANSIBLE_DISPLAY_SKIPPED_HOSTS=false python -m lab.demo $(OPTIONS)

# Real vLLM spends most of its start on one core, so the other tests run beside it. Its output follows theirs.
PREPARED := $(MAKE) --no-print-directory -o tools -o system -o prometheus
test: export PYTEST_ADDOPTS += -m "not long"
test: tools system prometheus ## Everything that a change must pass
	$(PREPARED) test-host >$(BUILD)/test-host.log 2>&1 & host=$$!; \
	$(PREPARED) quick sanity test-fleet test-life-cycle test-engine; rest=$$?; \
	wait $$host; host=$$?; cat $(BUILD)/test-host.log; exit $$((host || rest))

quick: lint unit ## No containers

# Each runs whole, with the tests that `make test` leaves out. The three lists run side by side, and each in its order.
# So targets that share containers or ports are in one list, and no more than two run a real engine at once.
RELEASE_ENGINES := test-engine test-host test-swap test-quantised test-company test-disk-cache \
	test-sglang test-life-cycle-sglang-venv test-gguf test-ovms test-life-cycle-ovms-archive oracle
RELEASE_FLEETS := quick sanity test-fleet test-safety test-embedded test-upgrade test-changes test-maintenance test-faults \
	test-mistakes test-real-fleet test-life-cycle test-life-cycle-vllm-venv test-life-cycle-vllm-image \
	test-life-cycle-vllm-bundle test-tutorial test-install
RELEASE_LONG := test-healing test-soak test-arm test-vm
# These follow, since a calibration is refused on busy cores, and the agents' host fills 16 GiB.
RELEASE_ALONE := test-measuring test-agents

release-check: tools system ## Every test. It takes hours, and carries on where it was stopped. PARTS picks some
	python -m lab.release_check '$(PARTS)' '$(RELEASE_ENGINES)' '$(RELEASE_FLEETS)' '$(RELEASE_LONG)' '$(RELEASE_ALONE)'

release-parts:
	@echo $(RELEASE_ENGINES) $(RELEASE_FLEETS) $(RELEASE_LONG) $(RELEASE_ALONE)

# mypy reads the source of the default vLLM, so that a name which vLLM lacks is an error in our package.
# It leaves out what is installed here, since vLLM's imports of that would double its time.
lint: PACKAGE := packages/cpuserve-vllm
lint: VLLM_SOURCE := from lab.sources import source_tree; \
	from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.service import TESTED_VERSION; \
	print(source_tree(TESTED_VERSION))
lint: tools
	ruff check .
	ruff format --check .
	mypy -p ansible_collections.cpuserve.llm.plugins
	mypy roles/*/files/*.py
	vllm=$$(python -c '$(VLLM_SOURCE)' | tail -n 1) && test -d "$$vllm" \
		&& MYPYPATH=$(PACKAGE)/src:$$vllm mypy --no-site-packages --cache-dir=$(BUILD)/mypy-package \
		$(PACKAGE)/src $(PACKAGE)/*.py
	ansible-lint

unit: tools system prometheus
	pytest -q --numprocesses=2 --dist=loadfile

test-engine: tools system ## Our arguments, patches and self-test against real vLLM, with no container
	pytest -q tests/engine

test-host: tools system ## One bare host, real vLLM
	molecule test -s default

test-fleet: tools system ## A fleet over SSH, with the stand-in engine
	molecule test -s fleet

test-life-cycle: tools system ## Deploy, change, roll back, audit and remove the stand-in engine, from an image and a wheel
	pytest -q -s -x tests/life_cycle -k 'not real-'

test-life-cycle-%: tools system ## The same for one real engine and kind of installation, such as vllm-image
	pytest -q -s -x tests/life_cycle -k real-$*

test-safety: tools system ## A fleet with no certificates: a capture of its links, the switch from HTTP, and revocations
	molecule test -s safety

test-faults: tools system prometheus ## status, monitoring, benchmark and tune across a fleet, and then that fleet under faults
	molecule test -s faults

test-mistakes: tools system ## Operators' mistakes, a dead host and slow clients, each under streaming load
	molecule test -s mistakes

test-healing: tools system ## Sick replicas, harmful requests, overlapping runs and a dead gateway, each under streaming load
	molecule test -s healing

test-changes: tools system ## A share of traffic, a history of changes and a gap on one host, under load
	molecule test -s changes

test-swap: tools system ## A file of cases, lm-eval, and a model swap and its rollback under load, on one replica of real vLLM
	molecule test -s swap

test-maintenance: tools system ## Package upgrades and reboots of every host and gateway, under load
	molecule test -s maintenance

test-soak: tools system ## OPERATIONS random changes, faults and interruptions on a fleet under load. SEED varies them
	OPERATIONS=$(or $(OPERATIONS),200) SEED=$(or $(SEED),1) molecule test -s soak

test-embedded: tools system ## The roles inside a site's own playbook, with hooks
	molecule test -s embedded

test-upgrade: tools system ## From the last release to the working tree and back, under load
	molecule test -s upgrade

test-real-fleet: tools system ## An air-gapped fleet, real vLLM
	molecule test -s real_fleet

test-arm: tools system ## Our kernels on Arm, under emulation
	$(call install,qemu-aarch64 aarch64-linux-gnu-g++,qemu-user g++-aarch64-linux-gnu)
	python -m lab.arm

test-quantised: tools system ## Quantised checkpoints made from real models, on real vLLM
	molecule test -s quantised

test-measuring: tools system prometheus ## benchmark, status and monitoring, on real vLLM and Prometheus
	molecule test -s measuring

test-company: tools system prometheus ## Teams, RAG clients, a browser, adapters, images and speech, on real vLLM
	$(call install,chromium espeak-ng,chromium espeak-ng)
	molecule test -s company

test-disk-cache: tools system ## The disk tier from a bundle, on real vLLM and LMCache, through restarts and faults
	molecule test -s disk_cache

test-sglang: tools system ## From real vLLM to real SGLang under load, and what SGLang answers
	molecule test -s sglang

test-agents: tools system ## Agents' SDKs and a coding agent, their parsers and their prefix cache, on real vLLM. It needs Node.js
	molecule test -s agents

test-gguf: tools system prometheus ## llama.cpp built on a host, and a move to it from real vLLM and back, under load
	molecule test -s gguf

test-ovms: tools system ## The cache against OpenVINO GenAI, and the limits with a stand-in server over it
	molecule test -s ovms

test-vm: tools system ## A real kernel in QEMU: NUMA, cgroup v2, SELinux, firewalls and a reboot. OPTIONS=--destroy=never keeps the guest
	$(call install,qemu-system-x86_64 socat mke2fs,qemu-system-x86 socat e2fsprogs)
	molecule test -s vm $(OPTIONS)

test-tutorial: tools system ## Each command of docs/tutorial.md, on real vLLM. RECORD=1 rewrites the page's output
	RECORD=$(RECORD) pytest -q -s tests/tutorial

test-install: tools system prometheus ## Both install routes, on the oldest and the newest ansible-core
	pytest -q -s tests/install

sanity: tools ## ansible-test's sanity tests that need no network
	python -m lab.sanity

oracle: tools system ## Hold the planner's blocks and memory against real vLLM. CASES picks some, and ISA=avx2 holds them to AVX2
	python -m lab.oracle $(CASES)

bench: tools system ## Our weight formats and speculation against bare vLLM, llama.cpp and OpenVINO. HEATS picks some
	python -m lab.speed contenders $(HEATS)

bench-sglang: tools system ## SGLang against vLLM, with shared prefixes and without
	python -m lab.speed engines

bench-image: tools system ## A Debian 12 host with the image against a Debian 13 host with the wheel, on the same cores
	python -m lab.speed image

bench-grid: tools system ## tune's choice against twelve settings
	python -m lab.speed grid

bench-dtypes: tools system ## float32 against bfloat16 at three model sizes
	python -m lab.speed dtypes

bench-no-change: tools system ## A deploy with nothing to do against a ping, on 2 to 20 hosts
	python -m lab.speed no-change

bench-planner: tools ## Time the planner on 1,000 and 10,000 hosts
	python -m lab.speed planner

bench-fleet-size: tools ## The controller's time and memory for a rolling deploy on 50 and on 500 pretended hosts
	python -m lab.speed fleet-size $(HOSTS)

bench-prediction: tools system ## Predicted speeds against real vLLM, after a calibration. CASES may be mixture, arrivals, or fitting for those that may be fitted to
	python -m lab.speed prediction $(CASES)

bench-published: tools ## Fit the speed model to published results, and leave each out in turn
	python -m lab.speed published

docs: tools ## Write the roles' defaults and argument specs, and the reference of variables and modules
	python -m lab.declarations
	python -m lab.reference

released-samples: tools system ## Store what the release in tests/lab/released.py writes, and its public surface
	python -m lab.samples

versions: tools ## Read each vLLM version's table of facts out of its source archive
	python -m lab.versions

pins: tools ## Resolve the pinned dependencies again
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate requirements-dev.in -o requirements-dev.txt
	python -m lab.pins $(VERSIONS)

clean: ## Stop the containers and the mirror, and delete .build/
	if test -x $(BUILD)/venv/bin/python; then python -m lab clean; fi
	rm -rf $(BUILD) .ansible

tools: $(BUILD)/venv/.installed $(COLLECTION)

$(BUILD)/venv/.installed: requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 13))' \
		|| { echo "Python 3.11 to 3.13 is needed. Name one with PYTHON=."; exit 1; }
	$(PYTHON) -c 'import ensurepip' 2>/dev/null || { $(SUDO) apt-get update -q && $(SUDO) apt-get install -qy python3-venv; }
	test -x $(BUILD)/venv/bin/pip || $(PYTHON) -m venv $(BUILD)/venv
	$(BUILD)/venv/bin/pip install --quiet $$(grep '^uv==' requirements-dev.txt)
	UV_SYSTEM_CERTS=true $(BUILD)/venv/bin/uv pip install --quiet --compile-bytecode --python $(BUILD)/venv -r requirements-dev.txt
	touch $@

# Ansible finds a collection only below ansible_collections/NAMESPACE/NAME.
$(COLLECTION): Makefile
	mkdir -p $@
	for part in galaxy.yml meta packages playbooks plugins roles; do ln -sfn ../../../../../$$part $@/$$part; done
	touch $@

prometheus:
	$(call install,promtool,prometheus)

system:
	@for tool in $(SYSTEM_TOOLS); do command -v $$tool >/dev/null || missing="$$missing $$tool"; done; \
	test -z "$$missing" && exit 0; \
	command -v apt-get >/dev/null || { echo "Install$$missing, then run this again."; exit 1; }; \
	$(SUDO) apt-get update -q && $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -qy $(SYSTEM_PACKAGES)
