# Each target sets up what it needs, in .venv. Only Python 3.11 or later is assumed.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The tests start many processes, and without bytecode each would compile every package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: lab test test-large lint bench notebooks docs site clean

lab: $(VENV)/.all
	$(BIN)/qlab lab $(ARGS)

# nbval needs all cells of a notebook on one worker.
test: $(VENV)/.dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadscope $(ARGS)

# The slow tests, and those that install packages.
test-large: $(VENV)/.dev $(VENV)/.site
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadscope -m large $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/transformer_speed.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/widgets.py
	$(BIN)/python benchmarks/number_formats.py

# Run the notebooks again and store their outputs.
notebooks: $(VENV)/.dev
	$(BIN)/python tools/run_notebooks.py notebooks/*.ipynb

# Write the generated pages and the README's picture again.
docs: $(VENV)/.dev
	$(BIN)/python tools/write_op_table.py > docs/ops.md
	$(BIN)/python tools/write_pass_table.py > docs/passes.md
	$(BIN)/python tools/write_api_page.py > docs/api.md
	$(BIN)/python tools/write_command_page.py > docs/command-line.md
	$(BIN)/python tools/draw_readme_picture.py

# The lessons and the manual as a static site, from the stored outputs.
site: $(VENV)/.site
	rm -rf site
	$(BIN)/python tools/build_site.py site

clean:
	rm -rf $(VENV) dist site

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.all $(VENV)/.dev $(VENV)/.site: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[$*]'
	touch $@
