PYTHON ?= python3
VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin

export PATH := $(BIN):$(PATH)
export DVC_NO_ANALYTICS := 1
export MLFLOW_DISABLE_TELEMETRY := true
export AWS_EC2_METADATA_DISABLED ?= true

.PHONY: install demo test lint bench lock

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Mastos needs Python 3.11 or later: make PYTHON=...")'
	test -x "$(BIN)/pip" || $(PYTHON) -m venv $(VENV)
	"$(BIN)/pip" install --constraint constraints.txt --editable '.[dev]'
	"$(BIN)/python" -m compileall -q src
	touch $@

# The demo keeps to its own registry. Exit code 1 from `promote` is a refusal: a result, not a fault.
demo: install
	"$(BIN)/mastos" demo
	env -u MLFLOW_TRACKING_URI "$(BIN)/dvc" repro
	env -u MLFLOW_TRACKING_URI -u GITHUB_ACTIONS "$(BIN)/mastos" promote || test $$? -eq 1
	@echo "Open the report: $(CURDIR)/outputs/index.html"

test: install
	OMP_NUM_THREADS=1 "$(BIN)/pytest" --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: install
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

# Prints the ratios in docs/benchmarks.md. It goes on past a missed target.
bench: install
	@work=$$(mktemp -d); missed=0; cd benchmarks; \
	for run in encode_speed transformer_speed tile_budget gpu_speed int8_effect mil_speed clam_speed \
		radiomics_speed scaling view_speed commands \
		"ki67_bcdata --work $$work" "ki67_slides $$work/bcdata/outputs/ki67/model" \
		"ki67_sampling $$work/bcdata/outputs/ki67/model" "slide_checks $$work/bcdata/outputs/ki67/model"; do \
		echo "== $$run"; "$(BIN)/python" -m $$run || missed=1; \
	done; rm -r "$$work"; exit $$missed

# Needs uv.
lock:
	printf 'torch==2.14.1\ntorchvision==0.29.1\n' | \
		uv pip compile pyproject.toml --extra dev --constraint - --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file constraints.txt
