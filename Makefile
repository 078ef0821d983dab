PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e
CARGO := $(shell command -v cargo || command -v ~/.cargo/bin/cargo)

# Without cached bytecode every command that a test starts compiles the sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: old-kafka bench check-infra policies public chaos chaos-network demo test test-fast pytest test-long test-system test-scale lint lint-rust setup kernel interop fuzz

demo: .venv/.installed-stack
	@$(BIN)/sealtrail demo

# It needs only Python and make. The tests fetch their servers and the name model.
test:
	$(MAKE) --jobs 2 --keep-going lint pytest

# More workers than a small machine has cores, because many tests wait for a server or a timeout.
WORKERS ?= 5
TESTS ?= not system and not long
pytest: setup
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadgroup --no-loadscope-reorder -m '$(TESTS)'

# The quick tests that need no server.
test-fast: setup
	$(BIN)/pytest --fast --numprocesses auto --maxprocesses 4 --dist worksteal

# The tests that wait out outages, or run many commands in a row.
test-long: setup
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadgroup --no-loadscope-reorder -m long

# The pages in a browser, and the alert rules. It needs chromium and promtool on PATH.
test-system: setup
	$(BIN)/pytest -m 'system and not long'

# A Dask scheduler with two workers, and Spark. It fetches Spark and its library for S3, over 1 GB.
test-scale: setup
	$(BIN)/pytest --timeout 1200 tests/scale/check_dask.py tests/scale/check_table.py

# About an hour on 2 cores. Run it on a quiet machine.
chaos: setup
	$(BIN)/python -m tests.simulation.world 0 10000
	$(BIN)/python -m tests.simulation.excision_races 0 2000
	LONG_LOG_MANIFESTS=100000 BACKLOG_MEGABYTES=3000 $(BIN)/pytest -rP --timeout 3000 tests/sealer -k 'logarithmic or many_times'
	$(MAKE) chaos-network

# Many hosts, each in a network namespace. It needs Linux, ip and nft, and changes nothing in the machine's network.
# The servers are fetched first, since no host can reach the internet.
FAULTS ?= 40
SEED ?= 3
chaos-network: setup
	$(BIN)/python -c 'from sealtrail.stack import programs as p; p.minio(); p.java(); p.kafka_jars()'
	unshare --map-root-user $(BIN)/python -m tests.chaos.stale_leader
	unshare --map-root-user $(BIN)/python -m tests.chaos.campaign $(FAULTS) $(SEED)

# Go and Java programs that share no code with sealtrail read its archives and write its events.
# The first release's own code runs across the switch to erasable content.
# The kernel stores the same bytes as the code before it.
# MCP's TypeScript SDK talks through the proxy.
# The TypeScript package is packed, installed and run against a gateway.
interop: setup
	$(BIN)/pytest tests/interop/check_outside_readers.py tests/interop/check_outside_producer.py tests/interop/check_first_release.py \
		tests/interop/check_anchors.py tests/interop/check_mcp_proxy.py tests/interop/check_typescript.py \
		tests/interop/check_stored_bytes.py

# The Terraform module, the compose file, the Helm chart and the collector. It fetches their tools, about 1 GB.
check-infra: setup
	$(BIN)/pytest tests/infra/check_deployment_files.py tests/infra/check_chart.py tests/infra/check_collector.py

# The demo and the sealer's tests on older brokers. It fetches their jars, about 60 MB each.
old-kafka: setup
	$(BIN)/pytest tests/interop/check_old_kafka.py

# Run it after changing a role's permissions.
policies: setup
	$(BIN)/python -m tests.infra.policies

# Run it after adding anything that users may rely on.
public: setup
	$(BIN)/python -m tests.compatibility.listing

# About an hour, and 10 GB of disk. Run it on a quiet machine. `make bench BENCHMARKS=sigma` runs one.
BENCHMARKS ?= archive anchors signing content excise detect sigma record ingest redaction intent alert_delay orders \
	guard gateway judging mcp_proxy sandbox snapshots growth query console scale kafka_bytes
bench: setup
	for name in $(BENCHMARKS); do $(BIN)/python -m tests.benchmarks.$$name || exit; done

FUZZ_SECONDS ?= 20
fuzz: setup .venv/.installed-fuzz
	$(BIN)/python -m tests.fuzz.run $(FUZZ_SECONDS)
	$(BIN)/python -m tests.fuzz.each_byte

lint: setup lint-rust
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m tests.console.lint

lint-rust: kernel
ifdef CARGO
	cd schemas/kernel && $(CARGO) fmt --check && $(CARGO) clippy --quiet --release --locked -- --deny warnings
endif

setup: .venv/.installed-dev kernel

# pip would compile the kernel too, but hides a failure, and does not notice that the Rust has changed.
.venv/.installed-dev: export SEALTRAIL_PLAIN_PYTHON = 1
kernel: | $(BIN)/pip
ifdef CARGO
	@$(BIN)/python schemas/kernel/build.py
else
	@echo "Rust is not installed, so the kernel is neither compiled nor tested." >&2
endif

# The stem names an extra of pyproject.toml.
.venv/.installed-%: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing sealtrail[$*] into .venv" >&2
	@$(INSTALL) '.[$*]'
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "sealtrail needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
