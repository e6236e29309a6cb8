# The front door. Each target first installs the Debian packages that it lacks.
BUILD ?= build
PREFIX ?= /usr/local
VENV := $(BUILD)/venv

# Tests and benchmarks keep to loopback.
LOCAL := TOW_BIND=127.0.0.1 UCX_NET_DEVICES=lo TOW_BUILD=$(abspath $(BUILD))
CONFIGURE := cmake -S . -G Ninja --log-level=WARNING $(if $(CI),-DTOW_WERROR=ON)
CTEST := ctest --output-on-failure --no-tests=error --parallel 2

.PHONY: build build-tests demo test test-asan test-tsan lint bench-engine install clean

build:
	@bash scripts/need.sh build
	@$(CONFIGURE) -B $(BUILD)
	@cmake --build $(BUILD)

build-tests:
	@bash scripts/need.sh build test
	@$(CONFIGURE) -B $(BUILD) -DTOW_TESTS=ON
	@cmake --build $(BUILD)

# $(call pip,requirements file)
define pip
@[ -x $(VENV)/bin/pip ] || python3 -m venv $(VENV)
@echo "Installing into $(VENV), if missing:" $$(cat $(1))
@$(VENV)/bin/pip install --quiet --disable-pip-version-check -r $(1)
endef

demo: build
	@$(LOCAL) $(BUILD)/tow info
	@printf '\nMoving a KV cache of 4096 scattered pages of 32 KiB over each route:\n\n'
	@$(LOCAL) $(BUILD)/tow bench --route all --blocks 4096 --block-size 32K --samples 5

test: build-tests
	$(call pip,tests/requirements.txt)
	cd $(BUILD) && $(CTEST)
	$(LOCAL) $(VENV)/bin/pytest -q

test-asan: SANITIZE := address,undefined
test-tsan: SANITIZE := thread
test-asan test-tsan:
	@bash scripts/need.sh build test
	@$(CONFIGURE) -B $(BUILD)/$@ -DTOW_TESTS=ON -DTOW_SANITIZE=$(SANITIZE)
	@cmake --build $(BUILD)/$@
	cd $(BUILD)/$@ && setarch --addr-no-randomize $(CTEST)

lint: build-tests
	@bash scripts/need.sh lint
	$(call pip,scripts/requirements-lint.txt)
	@bash scripts/lint.sh $(BUILD)

bench-engine: build-tests
	$(LOCAL) $(BUILD)/tow bench --route map,auto,tcp --samples 21
	$(LOCAL) $(BUILD)/bench/bench_engine

install: build
	cmake --install $(BUILD) --prefix $(PREFIX)

clean:
	rm -rf $(BUILD)
