# Each target makes the environment that it needs, in .venvs/NAME from requirements/NAME.txt.

PYTHON ?= python3
FUZZ_SECONDS ?= 10

SOURCES := pyproject.toml CMakeLists.txt \
	$(shell find native/core native/python native/conformance.c src -type f -not -name '*.pyc' -not -name '*.so')
C_FILES := $(shell find native tests -name '*.[ch]' -o -name '*.inc' -o -name '*.cu')
OTHER_PYTHONS := jax-0.4.35 torch-2.14.1 newest free-threaded
STRICT := $(if $(CI),--config-settings=cmake.define.STRIDEWAY_WERROR=ON)
# These leave out the long tests that no framework's version can affect.
WITHOUT_LONG := --ignore tests/conformance/test_kit_faults.py --ignore tests/conformance/test_kit_command.py \
	-k 'not a_million and not commands_in_the_docs'
# These depend on Python's version at most, so the old frameworks need not repeat them.
WITHOUT_PYTHON_ONLY := $(patsubst %,--ignore tests/%,plan test_layering.py core/test_copy_engine.py \
	memory/test_block_cache.py copy/cuda/test_cuda_driver.py \
	$(patsubst %,process/test_%.py,interpreters rules signals))
JAX_TESTS := $(patsubst %,tests/%,frameworks conformance/test_kit_frameworks.py autograd convert \
	inspect fill tensor checkpoints transport/test_pickling.py)
# `make test` runs the property tests at full length; the other environments run a part.
FEWER_EXAMPLES := STRIDEWAY_EXAMPLES=$(or $(STRIDEWAY_EXAMPLES),20)
NATIVE_TESTS := tests/core tests/tensor tests/convert tests/inspect tests/memory tests/copy tests/fill tests/weight_map \
	$(patsubst %,tests/frameworks/test_%.py,numpy torch jax warp reported_faults) \
	tests/transport/test_pickling.py \
	tests/conformance/test_kit_builder.py --ignore tests/copy/cuda/test_cuda_adapters.py \
	-k 'not test_explain and not every_real_cast'
WIDE_TESTS := tests/convert/test_registry.py tests/fill/test_fill_frameworks.py \
	tests/conformance/test_kit_frameworks.py tests/frameworks \
	$(patsubst %,--ignore tests/frameworks/test_%.py,numpy torch jax warp reported_faults)
QUICK_TESTS := tests/core tests/plan tests/convert tests/inspect tests/test_layering.py tests/test_public.py
SANITIZE := -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all

# Modules are compiled as they are first imported, which is far less work than compiling them all.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo dev quick test test-wide test-old test-newest test-newest-torch test-free-threaded \
	test-gpu test-cupy kernels test-kernels test-install test-native \
	test-platforms test-sanitized fuzz models bench docs docs-output tables lint clean test-jax-0.4.35 test-jax-0.4.23
.SECONDARY:

demo: .venvs/demo/built
	.venvs/demo/bin/python examples/demo.py

# An editable install: a Python edit needs nothing, and after a C edit this rebuilds what changed.
dev: .venvs/dev/editable
	.venvs/dev/bin/cmake --build build/dev

# The environment has NumPy alone, so the tests of other frameworks skip themselves.
quick: dev
	STRIDEWAY_EXAMPLES=5 .venvs/dev/bin/python -m pytest -q -rfE -m 'not slow and not in_child' \
		$(QUICK_TESTS)

test: .venvs/test/built
	.venvs/test/bin/python -m pytest -q

test-wide: .venvs/wide/built
	$(FEWER_EXAMPLES) .venvs/wide/bin/python -m pytest -q $(WIDE_TESTS) \
		-k 'not test_kit or tensorflow or paddle or mlx or pyarrow'

# On a machine with an NVIDIA GPU. It makes no environment, and downloads nothing.
test-gpu:
	$(PYTHON) tools/check_gpu.py

# Rewrites the PTX, after a change to the CUDA kernels. Only x86-64 Linux has the compilers.
kernels: .venvs/kernels/installed
	$(<D)/bin/python tools/build_kernels.py

test-kernels: .venvs/kernels/installed
	$(<D)/bin/python tools/build_kernels.py --check

test-cupy: .venvs/test/built .venvs/cupy/unpacked
	$(FEWER_EXAMPLES) PYTHONPATH=.venvs/cupy .venvs/test/bin/python -m pytest -q tests/copy/cuda/test_real_cupy.py

# Needs clang, git and micromamba.
test-install:
	PYTHON=$(PYTHON) tests/install.sh

# Needs micromamba.
test-platforms: .venvs/platforms/installed
	tests/platforms.sh $(<D)

test-old: test-jax-0.4.35 test-jax-0.4.23 .venvs/jax-0.5.1/built .venvs/jax-0.4.28/built
	$(FEWER_EXAMPLES) .venvs/jax-0.5.1/bin/python -m pytest -q tests/frameworks \
		tests/conformance/test_kit_frameworks.py
	.venvs/jax-0.4.28/bin/python -m pytest -q tests/frameworks/test_reported_faults.py

test-jax-0.4.35: .venvs/jax-0.4.35/built
	$(FEWER_EXAMPLES) $(<D)/bin/python -m pytest -q $(WITHOUT_LONG) $(WITHOUT_PYTHON_ONLY)

# `make test-install` runs the other tests on this NumPy.
test-jax-0.4.23: .venvs/jax-0.4.23/built
	$(FEWER_EXAMPLES) $(<D)/bin/python -m pytest -q $(JAX_TESTS)

test-newest: .venvs/newest/built test-newest-torch
	$(FEWER_EXAMPLES) $(<D)/bin/python -m pytest -q $(WITHOUT_LONG) --ignore tests/core/test_copy_engine.py

test-newest-torch: .venvs/torch-2.14.1/built
	$(FEWER_EXAMPLES) .venvs/torch-2.14.1/bin/python -m pytest -q tests/frameworks

test-free-threaded: .venvs/free-threaded/built
	$(FEWER_EXAMPLES) .venvs/free-threaded/bin/python -m pytest -q $(WITHOUT_LONG)

# The examples that download a model.
models: .venvs/test/built
	.venvs/test/bin/python examples/vit_to_jax.py
	.venvs/test/bin/python examples/gpt2_round_trip.py
	.venvs/test/bin/python examples/vit_gradient_in_jax.py
	.venvs/test/bin/python tools/check_examples.py --download README.md docs/checkpoints.md docs/guides/port.md

bench: .venvs/bench/built .venvs/test/built .venvs/wide/built
	.venvs/wide/bin/python benchmarks/matrix.py
	.venvs/bench/bin/python benchmarks/run.py
	.venvs/bench/bin/python benchmarks/chart.py build/benchmarks.json build/benchmarks.png
	.venvs/bench/bin/python benchmarks/permutations.py
	OMP_NUM_THREADS=1 .venvs/bench/bin/python benchmarks/gradients.py
	.venvs/bench/bin/python benchmarks/trees.py
	.venvs/bench/bin/python benchmarks/jobs.py
	.venvs/bench/bin/python benchmarks/processes.py
	.venvs/bench/bin/python benchmarks/shards.py
	.venvs/bench/bin/python benchmarks/vit.py
	.venvs/bench/bin/python benchmarks/checkpoints.py
	.venvs/test/bin/python benchmarks/transfers.py
	.venvs/bench/bin/python benchmarks/weight_maps.py

# Rewrites docs/api.md from the docstrings, and builds the site in build/site.
docs: .venvs/docs/built
	.venvs/docs/bin/python tools/api_reference.py
	NO_MKDOCS_2_WARNING=1 .venvs/docs/bin/mkdocs build --strict

# Writes what the examples really print into the pages. `make test` compares the two.
docs-output: .venvs/test/built
	.venvs/test/bin/python tools/check_examples.py --update

# Rewrites the generated tables in the docs.
tables: .venvs/wide/built
	.venvs/wide/bin/python tools/support_table.py
	.venvs/wide/bin/python tools/record_results.py

lint: .venvs/lint/built
	.venvs/lint/bin/ruff check
	.venvs/lint/bin/ruff format --check
	.venvs/lint/bin/clang-format --dry-run --Werror $(C_FILES)
	.venvs/lint/bin/mypy
	.venvs/lint/bin/python -m mypy.stubtest --mypy-config-file pyproject.toml \
		--allowlist tests/stubtest-allowlist.txt --ignore-unused-allowlist strideway._core

# $(call native,NAME,COMPILER,FLAGS,CMAKE OPTIONS) builds the core and its tests in build/NAME.
native = cmake -S . -B build/$(1) --log-level=WARNING -DCMAKE_RULE_MESSAGES=OFF \
	-DCMAKE_TARGET_MESSAGES=OFF -DSTRIDEWAY_WERROR=ON -DCMAKE_C_COMPILER=$(2) \
	-DCMAKE_C_FLAGS='-O2 -g $(3)' $(4) && cmake --build build/$(1) -j 2
native-test = $(call native,$(1),$(2),$(3),$(4)) && ctest --test-dir build/$(1) --output-on-failure

# Needs clang with its sanitizers, an aarch64 cross compiler, and qemu-user.
# Optimising the sanitized kernels takes longer than it saves here. `make fuzz` runs them optimised.
test-native:
	$(call native-test,asan,clang,-O0 $(SANITIZE))
	$(call native-test,tsan,gcc,-fsanitize=thread)
	$(call native-test,posix,clang,-O3 -DSW_POSIX_ONLY)
	$(call native-test,aarch64,aarch64-linux-gnu-gcc,-O3 -static,-DCMAKE_SYSTEM_NAME=Linux \
		-DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CROSSCOMPILING_EMULATOR=qemu-aarch64)

fuzz:
	$(call native,fuzz,clang,$(SANITIZE) -fsanitize=fuzzer-no-link)
	build/fuzz/native/tests/fuzz -seed=1 -max_len=256 -len_control=0 -verbosity=0 -print_final_stats=1 \
		-max_total_time=$(FUZZ_SECONDS) -artifact_prefix=build/fuzz/

# The binding under the sanitizers. Python itself leaks by design, so leaks are not reported.
test-sanitized: .venvs/test/built
	CC=gcc CFLAGS='-g $(SANITIZE)' .venvs/test/bin/python -m pip install -q --no-deps --upgrade \
		--target build/sanitized --config-settings=cmake.build-type=RelWithDebInfo .
	LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 PYTHONMALLOC=malloc $(FEWER_EXAMPLES) \
		PYTHONPATH=$(CURDIR)/build/sanitized .venvs/test/bin/python -m pytest -q --capture=sys \
		-m 'not slow' $(NATIVE_TESTS)

clean:
	rm -rf .venvs build src/strideway/*.so src/strideway/conformance/*.so

.venvs/jax-0.4.35/created:
	micromamba create -q -y -p ./$(@D) -c conda-forge python=3.12 pytorch-cpu=2.5.1 pip
	touch $@

# PyPI's build for Linux cannot be imported without gigabytes of CUDA libraries.
.venvs/torch-2.14.1/created:
	micromamba create -q -y -p ./$(@D) -c conda-forge python=3.13 pytorch-cpu=2.14.1 pip
	touch $@

.venvs/newest/created:
	micromamba create -q -y -p ./$(@D) -c conda-forge python=3.15 pip
	touch $@

.venvs/free-threaded/created:
	micromamba create -q -y -p ./$(@D) -c conda-forge python-freethreading pip
	touch $@

.venvs/cupy/unpacked: requirements/cupy.txt .venvs/test/created
	.venvs/test/bin/python -m pip install -q --no-compile --no-deps --upgrade --target $(@D) -r $<
	touch $@

# The python3 that comes with macOS is too old, and pip would blame a requirement.
.venvs/%/created:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 10) or sys.exit(sys.argv[1])' \
		'Strideway needs Python 3.10 or newer: run make with PYTHON=python3.12, for example.'
	$(PYTHON) -m venv $(@D)
	touch $@

.venvs/%/installed: requirements/%.txt .venvs/%/created
	$(@D)/bin/python -m pip install -q --no-compile -r $<
	touch $@

.venvs/dev/editable: .venvs/dev/installed pyproject.toml
	$(@D)/bin/python -m pip install -q --no-build-isolation -C build-dir=build/dev \
		-C cmake.build-type=RelWithDebInfo -C cmake.define.STRIDEWAY_WERROR=ON -e .
	touch $@

$(OTHER_PYTHONS:%=.venvs/%/built): .venvs/%/built: .venvs/%/installed $(SOURCES)
	$(@D)/bin/python -m pip install -q $(STRICT) .
	touch $@

# One wheel serves every environment of $(PYTHON). The second command is for its dependencies.
.venvs/%/built: .venvs/%/installed build/wheel/built
	$(@D)/bin/python -m pip install -q --force-reinstall --no-deps build/wheel/*.whl
	$(@D)/bin/python -m pip install -q --no-compile build/wheel/*.whl
	touch $@

build/wheel/built: .venvs/builder/created $(SOURCES)
	rm -rf $(@D)
	.venvs/builder/bin/python -m pip wheel -q --no-deps $(STRICT) -w $(@D) .
	touch $@
