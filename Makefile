# Uses uv if it is on PATH, and otherwise installs it under .tools.
UV := $(or $(shell command -v uv),.tools/bin/uv)
RUN := $(UV) run --locked

.PHONY: repro test test-slow lint lowest install

repro: | $(UV)
	@test -e .git || $(RUN) dvc config --local core.no_scm true
	@# DVC stops at its own lock file, if a kill has left that empty.
	@test -s .dvc/tmp/rwlock || rm -f .dvc/tmp/rwlock
	$(RUN) dvc repro
	@echo "Report:  reports/report.html"
	@echo "UIs:     $(UV) run layerscope ui"

test: | $(UV)
	$(RUN) pytest -n 2 --dist worksteal -m "not (slow or servers)"

# Kills, clusters, remotes, servers and the browser.
test-slow: | $(UV)
	$(RUN) pytest -n 2 --dist worksteal -m "slow or servers"

lint: | $(UV)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports
	npx --yes @biomejs/biome@2.6.12 ci

# Runs the bare wheel with the lowest versions that it allows.
lowest: | $(UV)
	UV=$(UV) .ci/lowest

# With every extra, the servers that some tests need, and the benchmark's peers.
install: | $(UV)
	$(UV) sync --locked --all-extras --all-groups

.tools/bin/uv:
	python3 -m venv .tools
	.tools/bin/pip install --quiet --disable-pip-version-check uv
