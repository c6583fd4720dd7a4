# Every target sets up what it needs, in .venv. It takes Python 3.14 or later, and prefers the one
# in .python-version: Cassandra's driver has no wheel for 3.15.
SUPPORTED := import sys; sys.exit(sys.version_info < (3, 14))
PYTHON ?= $(shell for python in python$$(cat .python-version) python3 python3.15; do \
	$$python -c '$(SUPPORTED)' 2>/dev/null && echo $$python && break; done)
VENV ?= .venv
BIN := $(VENV)/bin
# The servers of tests and benchmarks leave the web UI's usual port alone.
export TENUTO_UI_PORT = 0
# Tests start hundreds of processes, which should not each compile the source.
unexport PYTHONDONTWRITEBYTECODE
MAKEFLAGS += --no-print-directory

# Each has a target test-NAME, and a rule for .tools/NAME that installs its server.
STORES := postgresql mysql mongodb cassandra
ELASTICSEARCH ?= 8.4.3

.PHONY: demo test test-all with-jvm without-jvm $(STORES:%=test-%) test-cluster test-drill
.PHONY: test-latest test-search-index test-elasticsearch test-clients tools client-tools chromium
.PHONY: lint format simulate bench bench-load

demo: $(VENV)/installed
	@$(BIN)/python examples/crash_demo.py

# Sets have one order, so that a failure can be repeated.
PYTEST := PYTHONHASHSEED=0 $(BIN)/pytest -q

# Some tests mostly wait, so three processes keep two cores busy.
JOBS ?= 3
test: $(VENV)/installed-tests
	$(PYTEST) --numprocesses $(JOBS) --dist worksteal

# Two lists of targets run side by side, so one JVM server is up at a time. The drill's leases are
# in real time, so it runs alone.
test-all: $(VENV)/installed-tests tools test
	@$(MAKE) --jobs 2 --output-sync BRIEF=1 with-jvm without-jvm
	@$(MAKE) test-drill

with-jvm: EACH = cassandra search-index elasticsearch clients
without-jvm: EACH = latest cluster postgresql mysql mongodb
with-jvm without-jvm:
	@for each in $(EACH); do $(MAKE) test-$$each || failed=1; done; test -z "$$failed"

# The store suite and the end-to-end suite on a real database, or with BRIEF=1 a part of them.
ON_STORE = tests/store tests/protocol tests/sdk tests/processes tests/system tests/regions
ON_INDEX = -k 'not starved' tests/protocol/test_search.py tests/protocol/test_attention.py \
	tests/store/test_search_index.py
ifdef BRIEF
ON_postgresql = -k 'not starved' tests/store tests/protocol tests/processes/test_kills.py
ON_mysql = -k 'not starved' tests/store \
	$(patsubst %,tests/protocol/test_%.py,attention resets search starts timers)
ON_mongodb = -k 'not starved' tests/store \
	$(patsubst %,tests/protocol/test_%.py,resets search starts timers)
ON_cassandra = -k 'not starved and not three_replicas' tests/store tests/protocol/test_search.py
ON_EACH = tests/system/test_canary.py::test_every_case_passes \
	tests/regions/test_conflicts.py::test_branches_that_lost_are_deleted_with_their_runs \
	'tests/system/test_fixes.py::test_a_damaged_run_is_mended_and_finishes[cached-only_history]'
endif
$(STORES:%=test-%): test-%: $(VENV)/installed-tests .tools/%
	$(PYTEST) --store $* $(or $(ON_$*),$(ON_STORE)) $(ON_EACH)

# What leans on asyncio's insides and on annotations, on the latest Python.
test-latest:
	@PYENV_VERSION=3.15 $(MAKE) PYTHON=python3.15 VENV=.venv-3.15 .venv-3.15/installed-tests
	$(subst $(VENV),.venv-3.15,$(PYTEST)) -k 'not starved' tests/sdk tests/wire tests/security tests/test_examples.py

# The end-to-end suite on three nodes in one process.
test-cluster: $(VENV)/installed-tests
	$(PYTEST) --nodes -k 'cached and not megabytes' tests/protocol tests/sdk \
		tests/system/test_fixes.py

# Three real nodes under faults.
STORE ?= postgresql
test-drill: $(VENV)/installed-tests .tools/$(STORE)
	$(PYTEST) --store $(STORE) tests/cluster/test_drill.py

# The search cases on OpenSearch. SEARCH_HOME may name any unpacked one, or an Elasticsearch.
SEARCH_HOME ?= .tools/opensearch
test-search-index: $(VENV)/installed-tests $(SEARCH_HOME) .tools/postgresql
	$(PYTEST) --search-index $(SEARCH_HOME) $(ON_INDEX)
	$(PYTEST) --search-index $(SEARCH_HOME) --store postgresql -k real_nodes tests/store

test-elasticsearch: $(VENV)/installed-tests .tools/elasticsearch-$(ELASTICSEARCH)
	JAVA_HOME=$(CURDIR)/.tools/java17/lib/jvm \
	$(PYTEST) --search-index .tools/elasticsearch-$(ELASTICSEARCH) $(ON_INDEX)

# The programs on Cadence's Go and Java clients, the blob stores on MinIO and Azurite, and the web
# UI in Chromium.
test-clients: $(VENV)/installed-tests client-tools
	$(PYTEST) -m clients

# What is missing comes from conda-forge, Maven Central, npm and apt.
tools: $(STORES:%=.tools/%) .tools/opensearch .tools/elasticsearch-$(ELASTICSEARCH) client-tools

CONDA = micromamba create -y -q -c conda-forge -p $(CURDIR)/.tools/$(1) $(2) \
	|| { echo "These tests need $(2), or micromamba to install it."; exit 1; }
TOOLS := go/bin java/bin minio/bin node/bin compose/bin azurite/node_modules/.bin
test-clients client-tools: export PATH := $(subst : ,:,$(TOOLS:%=$(CURDIR)/.tools/%:))$(PATH)
client-tools: chromium .tools/prometheus .tools/node22
	@go version 2>/dev/null | grep -qE 'go1\.(2[7-9]|[3-9][0-9])' || $(call CONDA,go,'go-nocgo>=1.27')
	@mvn -version 2>/dev/null | grep -qE 'Java version: (2[5-9]|[3-9][0-9])' \
		|| $(call CONDA,java,'openjdk>=25' maven)
	@command -v minio >/dev/null || $(call CONDA,minio,minio-server)
	@command -v docker-compose >/dev/null || $(call CONDA,compose,docker-compose)
	@command -v npm >/dev/null || $(call CONDA,node,'nodejs>=26')
	@command -v azurite-blob >/dev/null || npm install --prefix .tools/azurite --ignore-scripts \
		--no-audit --no-fund --no-package-lock --loglevel=error azurite@3.38.0
	@test -d .tools/unleash/node_modules/unleash-server || npm install --prefix .tools/unleash \
		--ignore-scripts --no-audit --no-fund --no-package-lock --loglevel=error unleash-server@8.2.0
	@test -d .tools/statsd/node_modules/statsd || npm install --prefix .tools/statsd --omit=optional \
		--ignore-scripts --no-audit --no-fund --no-package-lock --loglevel=error statsd@0.9.0

# Etsy's statsd does not run on a later Node.js.
.tools/node22:
	$(call CONDA,node22,nodejs=22)

# Unpacked, since installing it would start a service. Only later releases have promtool apart.
.tools/prometheus:
	rm -rf $@.partial && mkdir -p $@.partial
	$(APT) update
	cd $@.partial && apt-get -qq download prometheus $$(apt-cache pkgnames promtool) \
		&& for each in *.deb; do dpkg -x $$each . && rm $$each; done
	mv $@.partial $@

.tools/postgresql:
	$(call CONDA,postgresql,'postgresql>=16')

.tools/mysql:
	$(call CONDA,mysql,'mysql-server>=8.4')

.tools/mongodb:
	$(call CONDA,mongodb,mongodb=8.0)

# OpenSearch 2 does not run on a JDK after 23.
.tools/opensearch:
	$(call CONDA,opensearch,opensearch=2.19 openjdk=21)

# Cassandra 5 does not run on a later JDK. Elasticsearch 6 to 8 run on this one too.
.tools/java17:
	$(call CONDA,java17,openjdk=17 maven)

# The machine's own Maven comes first, since its JDK has the machine's certificates.
FETCH = PATH="$$PATH:$(CURDIR)/.tools/java17/bin" mvn -q -B -DoutputDirectory=$(CURDIR)/$@.partial \
	org.apache.maven.plugins:maven-dependency-plugin:3.11.0:$(1)
.tools/cassandra: | .tools/java17
	$(call FETCH,copy-dependencies) -f tests/support/stores/cassandra-pom.xml
	mv $@.partial $@

# The server without its optional modules. Maven leaves files of its own where it runs.
.tools/elasticsearch-%: | .tools/java17
	rm -rf $@.partial && mkdir $@.partial
	cd $@.partial && $(call FETCH,unpack) \
		-Dartifact=org.elasticsearch.distribution.integ-test-zip:elasticsearch:$*:zip
	mv $@.partial/elasticsearch-$* $@
	rm -r $@.partial

lint: $(VENV)/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/installed-dev
	$(BIN)/ruff check --fix
	$(BIN)/ruff format

# Faults on a virtual clock. TRACE=1 prints what happens, BUG=NAME plants one, and
# REGIONS=1 runs three clusters with failovers.
FIRST ?= 0
SEEDS ?= 1000
simulate: $(VENV)/installed-dev
	@PYTHONPATH=tests $(BIN)/python -m simulator $(FIRST) $(SEEDS) $(BUG:%=--bug %) $(TRACE:%=--trace) \
		$(REGIONS:%=--regions)

bench: $(VENV)/installed-bench .tools/node_modules .tools/peers $(STORES:%=.tools/%) chromium
	$(BIN)/python benchmarks/compare.py --chart docs/performance.png
	$(BIN)/python benchmarks/compare.py --slow-sync 5 --rounds 1
	PYTHONPATH=tests $(BIN)/python benchmarks/stores.py
	PYTHONPATH=tests $(BIN)/python benchmarks/cluster.py
	$(BIN)/python benchmarks/regions.py
	$(BIN)/python benchmarks/peer_go.py
	$(BIN)/python benchmarks/wide.py
	$(BIN)/python benchmarks/search.py
	$(BIN)/python benchmarks/lanes.py
	$(BIN)/python benchmarks/web.py
	$(BIN)/python benchmarks/cpu.py
	$(BIN)/python benchmarks/metrics.py

# About an hour, and 3 GB of disk.
bench-load: $(VENV)/installed
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/overload.py
	$(BIN)/python benchmarks/scan.py
	$(BIN)/python benchmarks/importing.py
	$(BIN)/python benchmarks/retention.py

APT = $(if $(filter 0,$(shell id -u)),,sudo) env DEBIAN_FRONTEND=noninteractive apt-get -qq
chromium:
	@command -v chromium >/dev/null || command -v chromium-browser >/dev/null \
		|| command -v google-chrome >/dev/null \
		|| { $(APT) update && $(APT) install -y --no-install-recommends chromium fonts-liberation >/dev/null; } \
		|| { echo "This needs Chromium or Chrome on the PATH, or apt-get to install it."; exit 1; }

$(BIN)/python:
	@test -n "$(PYTHON)" || { echo "Tenuto needs Python 3.14 or later. Try: make PYTHON=/path/to/it"; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	@touch $@

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$*]'
	@touch $@

# Cadence's Python client declares Python 3.13 and protobuf 6 as its last, but the tests' programs
# on it run on ours.
$(VENV)/installed-tests: $(VENV)/installed-dev
	$(BIN)/python -m pip install -q --no-deps --ignore-requires-python cadence-python-client==0.4.1
	@touch $@

.tools/node_modules:
	npm install --prefix .tools --ignore-scripts --no-audit --no-fund @restatedev/restate-server@1.8.1

.tools/peers:
	$(call CONDA,peers,temporalio-cli postgresql)
