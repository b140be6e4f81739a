PYTHON ?= python3
BIN := .venv/bin
EXTRAS := dev,openvino,tflite,tvm,vela

.PHONY: demo test check-install

demo: .venv/.base
	$(BIN)/meteor2 export --target onnxruntime --checkpoint demo --out out/demo
	$(BIN)/meteor2 bench out/demo
	$(BIN)/meteor2 drive out/demo --first 5 --routes 1 --rate-hz 10 --video out/demo.mp4
	@echo "The report is out/demo/report.html, and the drive is out/demo.mp4"

test: .venv/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

# Before a release. It needs Python 3.11 and 3.12, and about 20 GB.
check-install: .venv/.all
	$(BIN)/pip install --quiet uv
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pytest tests/install_check.py

.venv/.base: pyproject.toml constraints.txt
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.all: .venv/.base
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$(EXTRAS)]'
	touch $@
