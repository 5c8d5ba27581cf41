# Each target sets up what it needs in $(VENV). With PYTHON=... it uses that interpreter as it is, and installs nothing.
VENV ?= .venv
PYTHON ?= $(VENV)/bin/python
INSTALLER ?= $(VENV)/bin/pip install
# The newest CUDA that the driver runs, if there is a driver.
DRIVER_CUDA := $(shell python3 -c "import ctypes; v = ctypes.c_int(); \
	ctypes.CDLL('libcuda.so.1').cuDriverGetVersion(ctypes.byref(v)); print(v.value // 1000)" 2>/dev/null)
CUDA_EXTRA := $(if $(filter 12,$(DRIVER_CUDA)),cuda12,cuda13)
GPU_EXTRA := $(if $(DRIVER_CUDA),$(CUDA_EXTRA))
needs = $(if $(filter file,$(origin PYTHON)),$(VENV)/.has-$(1))
SANITIZE = compute-sanitizer --error-exitcode 1 --tool $(1) $(PYTHON) -m pytest -q --gpu=real tests/test_cases.py -k test_cuda

.PHONY: fuzz demo test test-models test-applications test-arm lint bench gpu-check gpu-check-long gpu-tests gpu-vast gpu-memcheck gpu-racecheck gpu-models gpu-sizes gpu-memory gpu-untuned gpu-fp32 gpu-decoders gpu-int8 gpu-experiments gpu-tiles

demo: $(call needs,demo)
	$(PYTHON) examples/demo.py

test: $(call needs,test)
	$(PYTHON) -m pytest -q -n auto --maxprocesses 8

# Fetches public models, and keeps their exports under build/.
test-models: $(call needs,models)
	$(PYTHON) -m pytest -rs tests/model_suite

# Optimum needs an older transformers than the other targets do, so give it a VENV of its own.
test-applications: $(call needs,applications)
	$(PYTHON) -m pytest -rs tests/applications

# Needs Debian's apt and qemu-user-static. It unpacks an arm64 Python and NumPy under build/, and installs nothing.
ARM := $(CURDIR)/build/arm64
test-arm: $(call needs,test)
	sh tests/tools/export/fetch_arm64.sh "$(ARM)" $(PYTHON)
	GPURT_ARM64_ROOT="$(ARM)" $(PYTHON) -m pytest -q tests/tools/export/test_paddle.py -k arm64

# Checkers read packages from folders, so they get a copy laid out as the wheel is.
lint: $(call needs,test)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	tree=$$(mktemp -d) && trap 'rm -r "$$tree"' EXIT && python=$$($(PYTHON) -c 'import sys; print(sys.executable)') && \
	cp -r gpurt pyproject.toml "$$tree" && cp -r kernels_cuda trt "$$tree/gpurt" && cd "$$tree" && \
	"$$python" -m mypy --cache-dir "$(CURDIR)/.mypy_cache" gpurt && \
	"$$python" -c 'from importlinter.cli import lint_imports_command as main; main()' --no-cache

fuzz: $(call needs,test)
	$(PYTHON) -m tests.fuzz --graphs 2000
	$(PYTHON) -m tests.fuzz.files --mutants 10000

bench: $(call needs,bench)
	$(PYTHON) -m pytest bench

# Under 8 minutes on 16 cores. STAGES="tiny table" runs only those, and REPORT names the folder that it writes.
REPORT ?= build/gpu-check
gpu-check: $(call needs,bench)
	$(PYTHON) -m bench.gpu_check --output "$(REPORT)" $(if $(LIMIT),--limit $(LIMIT)) $(STAGES)

# The long checks. With PYTHON=..., only gpu-int8 needs a network, once, for its weights.
gpu-check-long: gpu-tests gpu-vast gpu-memcheck gpu-racecheck gpu-models gpu-bench-resnet50 gpu-bench-mobilenet_v2 gpu-bench-bert_base \
	gpu-sizes gpu-memory gpu-untuned gpu-fp32 gpu-bench-ocr gpu-bench-vit_b_16 gpu-decoders gpu-int8 gpu-experiments gpu-tiles

gpu-tests: $(call needs,test)
	$(PYTHON) -m pytest -q -n 8 --gpu=real -m "not network"

gpu-vast: $(call needs,test)
	$(PYTHON) -m pytest -q --gpu=real tests/kernels_cuda/test_vast_tensors.py

gpu-memcheck: $(call needs,test)
	$(call SANITIZE,memcheck)

gpu-racecheck: $(call needs,test)
	$(call SANITIZE,racecheck)

gpu-models: $(call needs,bench)
	$(PYTHON) -m pytest bench --device cuda -k check -rP

gpu-sizes: $(call needs,bench)
	$(PYTHON) -m pytest bench --device cuda -k "sweep or first_result or array_function or call_cost"

gpu-decoders: $(call needs,bench)
	$(PYTHON) -m pytest bench/test_decoders.py --device cuda

gpu-int8: $(call needs,bench)
	$(PYTHON) -m pytest bench/test_int8.py --device cuda -rP

gpu-memory: $(call needs,bench)
	$(PYTHON) -m pytest bench/test_gpu_memory.py --device cuda

gpu-untuned: $(call needs,bench)
	$(PYTHON) -m pytest bench/test_speed.py::test_speed --device cuda \
		-k "(efficientnet or convnext or unet or distilbert) and (gpurt or graph)"

gpu-fp32: $(call needs,bench)
	$(PYTHON) -m pytest bench/test_speed.py::test_speed --device cuda --precision fp32 \
		-k "(resnet50 or mobilenet_v2 or bert_base) and (gpurt or graph) and not host"

gpu-bench-%: $(call needs,bench)
	$(PYTHON) -m pytest bench/test_speed.py::test_speed --device cuda -k "$*"

gpu-experiments: $(call needs,bench)
	$(PYTHON) -m pytest bench/test_speed.py::test_experiment --device cuda --seconds 0.5

gpu-tiles: $(call needs,test)
	GPURT_DEVICE_PROFILE=build/tiles.json $(PYTHON) -m gpurt tune

$(VENV)/bin/pip:
	python3 -m venv $(VENV)

# The tests compile with NVRTC, so they take a CUDA extra even where there is no driver.
$(VENV)/.has-test $(VENV)/.has-models: GPU_EXTRA := $(CUDA_EXTRA)
# PyTorch pins a CUDA toolkit. Unless it is asked for first, pip keeps the newest toolkit and settles for an old PyTorch.
torch_first = $(if $(filter models applications bench,$*),torch)
comma := ,
$(VENV)/.has-%: pyproject.toml $(VENV)/bin/pip
	$(INSTALLER) --quiet $(torch_first) --editable ".[$*$(if $(GPU_EXTRA),$(comma)$(GPU_EXTRA))]"
	touch $@
