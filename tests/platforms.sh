#!/usr/bin/env bash
# What can be checked from Linux for Apple silicon and Linux on Arm. Nothing is run on either.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$1/bin
out=build/macos

echo "The requirements of \`make demo\` and \`make test\` have wheels"
for platform in aarch64-apple-darwin aarch64-manylinux_2_34; do
    # PyTorch's wheels need macOS 14.
    MACOSX_DEPLOYMENT_TARGET=14.0 "$tools/uv" pip compile -q --only-binary :all: \
        --python "$tools/python" --python-version 3.12 --python-platform $platform \
        pyproject.toml requirements/demo.txt requirements/test.txt >/dev/null
done

# The headers of both are configured for each platform, so this machine's will not do.
[ -d $out/python/include ] ||
    micromamba create -q -y -p ./$out/python --platform osx-arm64 -c conda-forge python=3.12
[ -d $out/numpy ] ||
    "$tools/pip" install -q --no-compile --target $out --only-binary :all: \
        --platform macosx_14_0_arm64 --python-version 3.12 numpy

link() {
    ZIG_GLOBAL_CACHE_DIR=$out/cache "$tools/python" -m ziglang cc -target aarch64-macos.11.0 \
        -std=gnu11 -O0 -fno-sanitize=undefined \
        -Wall -Wextra -Wshadow -Wstrict-prototypes -Wvla -Werror \
        -isystem $out/python/include/python3.12 -isystem $out/numpy/_core/include -shared "$@"
}

echo "The C code compiles and links for macOS on arm64"
mapfile -t core < <(find native/core -name '*.c' -not -name 'isa_avx*')
# Alone first: a Python module may leave any symbol undefined, and so would hide a missing one.
link "${core[@]}" -o $out/core.dylib
link "${core[@]}" native/python/*.c native/python/*/*.c -undefined dynamic_lookup -o $out/_core.so
link native/conformance.c -undefined dynamic_lookup -o $out/_native.so
