# Needs Rust, a JDK, Python and make. Everything else is installed inside the checkout.

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --native-tls --python $(BIN)/python
GRADLE := scripts/gradle --console=plain
# With any other profile or set of packages, Cargo would compile the dependencies again.
CARGO_FLAGS := --release --workspace --locked
# Optimising the unit tests would take minutes, and they run for seconds.
UNOPTIMISED := --config profile.release.package.tfscore-core.opt-level=0
# Named by content, so that neither a checkout nor a rebase causes an install.
REQUIREMENTS := .venv/.requirements-$(firstword $(shell cksum requirements-dev.txt))

PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

GPU_EXTRA ?= gpu
WITH_CUDA := PYTHONPATH=$(CURDIR)/build/cuda $(BIN)/python

export PYTHONPATH := $(CURDIR)/python

.NOTPARALLEL:
.PHONY: build native venv demo test test-all test-release test-gpu lint format bench gpu-programs soak fuzz dist host-jars lock

build: venv native
	$(GRADLE) jar

native:
	cargo build $(CARGO_FLAGS)

venv: $(BIN)/tfscore $(REQUIREMENTS)

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv==0.13.15

$(REQUIREMENTS): | $(BIN)/uv
	$(INSTALL) --no-deps --requirement requirements-dev.txt
	rm -f .venv/.requirements-*
	touch $@

$(BIN)/tfscore: | $(BIN)/uv
	$(INSTALL) --editable .

demo: build
	$(BIN)/python -m examples.demo

test: build lint
	cargo test $(CARGO_FLAGS) --lib $(UNOPTIMISED)
	$(GRADLE) test
	$(PYTEST) $(ARGS)

test-all: test
	$(INSTALL) --no-deps --requirement requirements-bench.txt
	$(PYTEST) -m all $(ARGS)

test-release: build dist
	$(PYTEST) -m release $(ARGS)

# Needs a GPU. docs/gpus.md says how to run it where there is no TensorFlow or Java.
test-gpu: gpu-programs
	$(BIN)/python -m tests.gpu.record build/gpu
	$(WITH_CUDA) -m pytest tests/gpu --numprocesses 8 $(ARGS)
	$(WITH_CUDA) -m pytest tests/gpu -m alone

gpu-programs: build
	cargo build $(CARGO_FLAGS) --examples
	$(INSTALL) --target build/cuda --requirement pyproject.toml --extra $(GPU_EXTRA)

lint: venv native
	cargo fmt --all --check
	rustfmt --check --edition 2024 fuzz/src/*.rs fuzz/fuzz_targets/*.rs
	cargo clippy $(CARGO_FLAGS) --all-targets -- --deny warnings
	$(GRADLE) scalafmtCheck
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy

format: venv
	cargo fmt --all
	rustfmt --edition 2024 fuzz/src/*.rs fuzz/fuzz_targets/*.rs
	$(GRADLE) scalafmt
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

bench: build
	$(INSTALL) --no-deps --requirement requirements-bench.txt
	$(BIN)/python -m benchmarks $(ARGS)

soak: build
	$(BIN)/python -m benchmarks.soak $(ARGS)

# AddressSanitizer needs a nightly compiler; its flags are in fuzz/Cargo.toml.
FUZZ_SECONDS ?= 300
FUZZ_TARGETS ?= $(basename $(notdir $(wildcard fuzz/fuzz_targets/*.rs)))
fuzz:
	cp Cargo.lock fuzz/
	cd fuzz && cargo +nightly build
	cd fuzz && for target in $(FUZZ_TARGETS); do \
		mkdir -p corpus/$$target artifacts; \
		target/debug/$$target -max_total_time=$(FUZZ_SECONDS) -artifact_prefix=artifacts/ corpus/$$target || exit; \
	done

dist: venv
	rm -rf dist
	$(INSTALL) cargo-zigbuild==0.24.1 ziglang==0.15.2
	scripts/cross build/native/cross
	scripts/jars build/native/cross dist
	TFSCORE_WHEEL_JARS=dist \
	TFSCORE_WHEEL_PLATFORMS=$$(ls build/native/cross | sed s/linux-/manylinux_2_28_/ | paste -sd.) \
		$(BIN)/uv build --quiet --native-tls --wheel --no-create-gitignore --out-dir dist
	ls -l dist

# The three jars for this machine alone. `pip install` of the source runs this.
JARS ?= build/jars
host-jars: native
	install -D $(or $(CARGO_TARGET_DIR),target)/release/libtfscore.so \
		build/native/host/linux-$(shell uname -m)/libtfscore.so
	scripts/jars build/native/host $(JARS)

LOCK := $(BIN)/uv pip compile --quiet --native-tls --universal --python-version 3.11 --no-annotate \
	--custom-compile-command 'make lock'
lock: | $(BIN)/uv
	$(LOCK) --group dev --output-file requirements-dev.txt
	$(LOCK) --group bench --constraint requirements-dev.txt --output-file requirements-bench.txt
