# Each target makes the environment that it needs. Python 3.12 or later must be installed.
PYTHON ?= python3
UV := .venv/bin/uv
INSTALL = $(UV) pip install --quiet --compile-bytecode --python $(@D)/bin/python --editable .
BENCHMARKS ?= sampling time_spent estimators abc_rejection abc_sequential minimum_distance mmd scaling data_forms table breadth

.PHONY: demo test lint wheel docs bench sbibm clean

demo: .venv/.package
	.venv/bin/python examples/quickstart.py examples

test: .venv/.dev
	.venv/bin/pytest --numprocesses auto --dist worksteal

lint: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

wheel: $(UV)
	.ci/install wheel uv

docs: .venv/.docs
	.venv/bin/sphinx-build --fail-on-warning docs docs/_build/html

bench: .venv-bench/.peers
	for name in $(BENCHMARKS); do .venv-bench/bin/python benchmarks/$$name.py || exit; done

sbibm: .venv/.package .venv-sbi/.sbi
	.venv/bin/python benchmarks/sbibm.py --plot docs/figures/sbibm.png

clean:
	rm -rf .venv .venv-bench .venv-sbi dist docs/_build

$(UV):
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 12) or sys.exit("pymc-synlik needs Python 3.12 or later. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet uv

.venv/.package: pyproject.toml | $(UV)
	$(INSTALL)
	@touch $@

.venv/.dev .venv/.docs: .venv/.%: pyproject.toml | $(UV)
	$(INSTALL) --group $*
	@touch $@

.venv-bench/.peers: pyproject.toml benchmarks/overrides.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python .venv/bin/python $(@D)
	$(INSTALL) --group peers --overrides benchmarks/overrides.txt
	@touch $@

# sbi needs PyTorch, which can take several GB.
.venv-sbi/.sbi:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet torch==2.13.0 "sbi<0.30"
	@touch $@
