OUT ?= runs/$(shell date +%Y%m%d-%H%M%S)
# Any Python 3. It only installs uv, if that is missing; uv provides the project's Python.
PYTHON ?= python3
UV ?= $(or $(shell command -v uv),.uv/bin/uv)
DONKEYCAR_PYTHON_VERSION ?= 3.13
FETCHED_UV := $(filter .uv/bin/uv,$(UV))

.PHONY: run install metadrive install-metadrive lint pins
.PHONY: test test-docs test-faults test-donkeycar test-metadrive

# Pass settings as: make run ARGS="--config quick --seed 1"
run: install
	.venv/bin/drive-il run --out "$(OUT)" $(ARGS)

install: .venv/compiled

# Trains and evaluates in MetaDrive. docs/metadrive.md lists the system libraries that it needs.
metadrive: install-metadrive
	.venv-metadrive/bin/drive-il run --env examples/metadrive_env.py:MetaDriveLanes \
		--config examples/metadrive.yaml --out "$(OUT)" $(ARGS)

install-metadrive: .venv-metadrive/installed

# Two processes with a thread each: more threads than cores would slow torch down many times.
test: install
	OMP_NUM_THREADS=1 .venv/bin/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder \
		-m "not docs and not faults"

# The manual's commands and the benchmark, shrunken.
test-docs: install
	OMP_NUM_THREADS=1 .venv/bin/pytest --numprocesses 2 -m docs

# Real processes are killed, stopped and starved. KILLS=20 kills at that many random moments.
test-faults: install
	OMP_NUM_THREADS=1 .venv/bin/pytest --numprocesses 2 -m faults

# The exported part in the real Donkeycar, which needs an older Python.
test-donkeycar: install .venv-donkeycar/installed
	DRIVE_IL_DONKEYCAR_PYTHON=.venv-donkeycar/bin/python .venv/bin/pytest -s tests/deployment/test_donkeycar.py

# The example's camera, car and expert, against MetaDrive itself.
test-metadrive: install-metadrive
	.venv-metadrive/bin/pytest tests/envs/test_metadrive_example.py

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/lint-imports --no-cache
	.venv/bin/mypy

# Pins the latest releases. torch's CUDA packages are omitted: each build of torch selects its own.
pins: | $(FETCHED_UV)
	$(UV) pip compile --quiet --all-extras --no-header --no-annotate pyproject.toml \
		--python-version $(shell cat .python-version) --python-platform linux \
		| grep -Ev '^(nvidia-|cuda-|triton==)' > requirements.txt.partial
	mv requirements.txt.partial requirements.txt

# Numba caches the compiled kernels. After an edit, the first use of a kernel compiles it again.
.venv/compiled: .venv/installed
	.venv/bin/drive-il doctor --compile --device cpu
	touch $@

.venv/installed: .venv/pyvenv.cfg pyproject.toml requirements.txt | $(FETCHED_UV)
	$(UV) pip install --python .venv --compile-bytecode --constraints requirements.txt --editable ".[dev]"
	touch $@

.venv-metadrive/installed: .venv-metadrive/pyvenv.cfg pyproject.toml requirements.txt \
		examples/metadrive-requirements.txt | $(FETCHED_UV)
	$(UV) pip install --python $(@D) --compile-bytecode --constraints requirements.txt --editable ".[dev]"
	$(UV) pip install --python $(@D) --compile-bytecode --no-deps --requirements examples/metadrive-requirements.txt
	touch $@

.venv-donkeycar/installed: | $(FETCHED_UV)
	$(UV) venv --clear --python $(DONKEYCAR_PYTHON_VERSION) $(@D)
	$(UV) pip install --python $(@D) donkeycar==5.4.0 onnxruntime
	touch $@

.venv/pyvenv.cfg .venv-metadrive/pyvenv.cfg: .python-version | $(FETCHED_UV)
	$(UV) venv --clear --python $(shell cat .python-version) $(@D)

# Outside the clone, because pyenv's python3 fails here if it lacks the version in .python-version.
.uv/bin/uv:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet --constraint requirements.txt uv
