# Each target installs what it lacks, and leaves nothing running.
TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tenure
PYTHON := PYTHONPATH=tests $(TOOLS)/python/bin/python
IMAGE ?= localhost/tenure:dev
# The agent tests mostly wait for leases. Those named alone_ need the machine to themselves.
AGENT_TESTS := cargo test --locked --test agent -- --skip alone_
LUACHECK := luacheck --quiet --std lua51 --read-globals redis KEYS ARGV
SPRING := /usr/share/java/spring3-context.jar:/usr/share/java/spring3-beans.jar:/usr/share/java/spring3-core.jar
HOST := $(shell rustc --print host-tuple 2>/dev/null)

# The system's Redis, which `make test` runs, is a 7. Add 7.4 to try that too.
export REDIS_VERSIONS ?= 6.2 8

.PHONY: demo test test-together test-alone test-versions simulate lint e2e chaos bench image manifests picture

demo:
	@scripts/tools.sh build redis
	cargo build --locked
	python3 scripts/demo.py

test: test-together test-alone

test-together:
	@scripts/tools.sh build redis test clients python released
	cargo test --locked --lib --test simulation
	$(AGENT_TESTS) --test-threads 8 --skip kvrocks::
	$(PYTHON) -m pytest tests/system
	$(PYTHON) -m pytest --numprocesses 2 tests/clients

test-alone:
	@scripts/tools.sh build redis test
	cargo test --locked --test agent -- --test-threads 1 alone_

test-versions:
	@scripts/tools.sh build redis test versions
	set -e; for server in $(REDIS_VERSIONS:%=$(TOOLS)/redis-%/bin/redis-server) $(TOOLS)/valkey/bin/valkey-server; do \
		$$server --version; export REDIS_SERVER=$$server; \
		cargo test --locked --test simulation equivalence; \
		$(AGENT_TESTS) --test-threads 14 check:: copies:: election:: faults:: garbage:: identity:: locks:: once:: \
			security:: tls:: topologies::; \
	done
	$(AGENT_TESTS) kvrocks::

# Tries SEEDS seeds from FIRST_SEED on, which is random unless it is given.
simulate:
	@scripts/tools.sh build
	@set -e; first=$(or $(FIRST_SEED),$$(od -An -N4 -tu4 /dev/urandom | tr -d ' ')); \
		export FIRST_SEED=$$first SEEDS=$(or $(SEEDS),100000); \
		echo "FIRST_SEED=$$FIRST_SEED SEEDS=$$SEEDS"; \
		cargo test --locked --test simulation every_seed -- --nocapture

lint:
	@scripts/tools.sh build redis python clients lint
	cargo fmt --check
	cargo clippy --locked --all-targets --test chaos -- -D warnings
	$(PYTHON) -m ruff format --check --quiet .
	$(PYTHON) -m ruff check --quiet .
	$(PYTHON) -m mypy
	shellcheck .ci/run scripts/*.sh examples/*.sh manifests/post-renderer/*.sh tests/cluster/app/*.sh
	$(LUACHECK) -- src/redis/*.lua
	cat src/protocol/script/*.lua | $(LUACHECK) $$(grep -oP '^ +\("\K[A-Z_]+' src/protocol/script.rs) -- -
	$(TOOLS)/actionlint/bin/actionlint
	$(TOOLS)/npm/node_modules/.bin/tsc --project tests/clients --typeRoots $(TOOLS)/npm/node_modules/@types
	javac -Xlint:all,-path -Werror -cp $(SPRING) -d target/java $$(find clients examples tests/clients -name '*.java')
	! $(TOOLS)/go/bin/gofmt -l clients examples tests/clients | grep .
	set -e; for module in clients/go examples/go tests/clients/drivers/go; do (cd $$module; $(TOOLS)/go/bin/go vet); done

e2e:
	@scripts/tools.sh build redis python helm
	$(PYTHON) -m pytest tests/chart
	scripts/with-cluster.sh env $(PYTHON) -m pytest --numprocesses 3 tests/cluster

chaos:
	@scripts/tools.sh build redis
	cargo test --locked --test chaos

# PARTS picks from those that `benches/run.py --help` lists.
bench:
	@scripts/tools.sh build redis python clients released helm bench
	cargo build --locked --release --config .cargo/static.toml
	TENURE=target/$(HOST)/release/tenure PATH=$(TOOLS)/kubernetes/bin:$$PATH:/usr/sbin $(PYTHON) benches/run.py $(PARTS)

image:
	$(if $(shell command -v docker),docker,buildah) build -t $(IMAGE) .

manifests:
	@scripts/tools.sh redis python helm
	$(PYTHON) scripts/monitoring_files.py
	$(PYTHON) scripts/sidecar_files.py

picture:
	@scripts/tools.sh build redis
	cargo build --locked
	python3 scripts/picture.py --record
