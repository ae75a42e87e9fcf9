PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test test-slow lint docs lowest bench fuzz conformance mutations reviewed advisories candidates messages

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# The first build lacks the model's architecture, so ggufcheck rightly exits with 1.
demo: setup
	$(BIN)/python docs/examples/make_demo_model.py build/demo.gguf
	$(BIN)/ggufcheck build/demo.gguf --runtime b5000 --runtime latest --db build/demo.db || test $$? -eq 1

test: setup
	$(BIN)/pytest -q --numprocesses auto --maxprocesses 4 -m 'not slow'

test-slow: setup
	$(BIN)/pytest -q --numprocesses auto --maxprocesses 4 -m slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy --strict -p ggufcheck
	$(BIN)/mypy --strict cli.py migrations bench docs/examples

docs: setup
	$(BIN)/ggufcheck explain --format markdown > docs/findings.md
	$(BIN)/pytest -q tests/test_docs.py --update-docs

# Each dependency's lower bound becomes its version.
lowest:
	$(PYTHON) -m venv --clear build/lowest
	sed -n '/^dependencies/,/^]/s/^ *"\([a-z0-9-]*\).*>=\([0-9.]*\).*/\1==\2/p' pyproject.toml > build/lowest/pins.txt
	build/lowest/bin/pip install --quiet --constraint build/lowest/pins.txt --editable '.[test]'
	build/lowest/bin/pytest -q --numprocesses auto --maxprocesses 4 $(ARGS)

# In an environment of its own, since an editable install slows the start of every Python process.
bench:
	rm -rf build/lib
	$(PYTHON) -m venv build/bench
	build/bench/bin/pip install --quiet .
	build/bench/bin/python -m bench $(ARGS)

fuzz: setup
	ulimit -v 2000000 && $(BIN)/pytest -q tests/safety/test_properties.py --hypothesis-profile long

# TREE is the source tree of llama.cpp's b12651. TREES are trees of analysed builds, each named bN.
TREES ?= $(TREE)
mutations: setup
	cd tests && ../$(BIN)/python -m conformance.mutations $(abspath $(TREE))
	cd tests && ../$(BIN)/python -m conformance.trees $(abspath $(TREES))

reviewed: setup
	$(BIN)/python -m ggufcheck.mining.review $(ARGS)

advisories: setup
	$(BIN)/python -m ggufcheck.mining.advisories index data/advisories
	$(BIN)/pytest -q tests/table/test_advisories.py $(ARGS)

# CLONE is a clone of llama.cpp. READ_TO is the last build of the last pass: raise it after each.
READ_TO ?= 10587
candidates: setup
	@$(BIN)/python -m ggufcheck.mining.advisories candidates --after $(READ_TO) $(CLONE)

# CLONE and OLLAMA are clones of llama.cpp and Ollama. SNAPSHOTS are folders with newer sources of llama.cpp.
messages: setup
	$(BIN)/python -m ggufcheck.mining.messages data/messages.json $(CLONE) $(OLLAMA) $(SNAPSHOTS)

conformance: setup
	cd tests && ../$(BIN)/python -m conformance $(ARGS)
	cd tests && ../$(BIN)/python -m conformance.flags
	cd tests && ../$(BIN)/python -m conformance.meaning
	cd tests && ../$(BIN)/python -m conformance.launches
	cd tests && ../$(BIN)/python -m conformance.programs
	cd tests && ../$(BIN)/python -m conformance.advisories
	cd tests && ../$(BIN)/python -m conformance.repairs
	cd tests && ../$(BIN)/python -m conformance.client_requests $(TEMPLATES:%=--templates %)
	cd tests && ../$(BIN)/python -m conformance.launch_files
	cd tests && ../$(BIN)/python -m conformance.recorded_sweep
	cd tests && ../$(BIN)/python -m conformance.backends
	cd tests && ../$(BIN)/python -m conformance.memory
	cd tests && ../$(BIN)/python -m conformance.gpu_memory
	cd tests && ../$(BIN)/python -m conformance.ollama
