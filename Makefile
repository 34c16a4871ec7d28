# Each target sets up what it needs. PYTHON must be 3.11 or newer.
PYTHON ?= python3
MODEL ?= local/HuggingFaceTB/SmolLM2-135M-Instruct
SEED ?= 1
FAULTS ?= 1000
# The tests mostly wait for other processes, so more run at once than there are cores.
JOBS ?= 5

BIN := .venv/bin
# Python compiles a module when it is first imported, and most of what is installed never is.
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --disable-pip-version-check --constraint constraints.txt --editable
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-full test-live lint chaos bench docs constraints programs postgres llama seaweedfs

demo: .venv/$(if $(filter local/%,$(MODEL)),local,core).installed
	@FANFOLD_REDIS_URL= $(BIN)/fanfold run tasks/summarize.yaml tasks/documents --model $(MODEL) --no-cache || \
		{ echo "To try fanfold with no model and no download: make demo MODEL=echo" >&2; exit 1; }

# Files start in the order of their names: by their count of tests, the slowest would come last.
test:
	@$(MAKE) --no-print-directory -j2 lint programs
	$(BIN)/pytest -q -n $(JOBS) --dist loadfile --no-loadscope-reorder

test-full: test .venv/local.installed llama postgres
	$(BIN)/pytest -q -m full -rP --show-capture=stdout

# Makes about 20 short queries of a real provider, at your cost.
test-live: .venv/dev.installed
	@case "$(MODEL)" in local/*) echo "Name a model: make test-live MODEL=PROVIDER/MODEL" >&2; exit 2;; esac
	LIVE_MODEL='$(MODEL)' LIVE_WORDS='$(WORDS)' $(BIN)/pytest -v tests/conformance/test_model.py

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: .venv/dev.installed programs
	$(BIN)/python -m tests.faults.chaos --seed $(SEED) --faults $(FAULTS)

bench: .venv/dev.installed programs seaweedfs
	$(BIN)/python -m benchmarks $(PARTS)

# The pages that are generated from the code.
docs: .venv/dev.installed
	$(BIN)/python -m fanfold.cli.reference > docs/commands.md
	$(BIN)/python -m fanfold.jobs.schema > docs/job.schema.json

constraints: .venv/dev.installed .venv/local.installed
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt

programs:
	@sh .ci/install-programs

postgres:
	@sh .ci/install-programs full

llama:
	@command -v llama-server >/dev/null || test -x .venv/llama/bin/llama-server || \
		micromamba create --quiet --yes --prefix "$(CURDIR)/.venv/llama" --channel conda-forge 'llama.cpp=*=cpu*' || \
		{ echo "The full tests need llama.cpp's llama-server on the PATH, or micromamba to install it." >&2; exit 1; }

seaweedfs:
	@command -v weed >/dev/null || test -x .venv/seaweedfs/bin/weed || \
		micromamba create --quiet --yes --prefix "$(CURDIR)/.venv/seaweedfs" --channel conda-forge seaweedfs || \
		{ echo "The benchmarks need SeaweedFS's weed on the PATH, or micromamba to install it." >&2; exit 1; }

# The pip that comes with Python 3.11 takes twice as long to install the tests' packages.
$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "fanfold needs Python 3.11 or newer: make PYTHON=...")'
	$(PYTHON) -m venv --upgrade-deps .venv >/dev/null

.venv/core.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[$*]'
	@touch $@
