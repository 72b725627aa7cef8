#!/usr/bin/env bash
# Builds the Linux aarch64 wheel, and runs the kernel tests and the core Python tests under qemu-user.

source scripts/platforms/common.sh
require_program qemu-aarch64
activate_cross_toolchain

readonly TARGET=aarch64-unknown-linux-gnu
readonly DIRECTORY=$PLATFORMS_DIRECTORY/aarch64
readonly SITE_PACKAGES=$DIRECTORY/python/lib/python3.14/site-packages

create_environment "$DIRECTORY/python" linux-aarch64 "python=3.14.*=*_cp314" libstdcxx

# The Neoverse N1 has NEON but neither SVE nor pointer authentication, which are slow to emulate.
export QEMU_CPU=neoverse-n1 QEMU_LD_PREFIX=$TOOLCHAIN/aarch64-conda-linux-gnu/sysroot
export QEMU_SET_ENV=LD_LIBRARY_PATH=$DIRECTORY/python/lib

CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-conda-linux-gnu-gcc \
    CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=qemu-aarch64 \
    cargo test "${CROSS_OPTIONS[@]}" --target $TARGET --package riata-core --lib kernels::

build_wheel "$DIRECTORY/dist" "${CROSS_OPTIONS[@]}" --target $TARGET --zig --compatibility manylinux2014
install_wheel "$DIRECTORY"/dist/*.whl --target "$SITE_PACKAGES" --python-platform aarch64-manylinux_2_34

# Bytecode does not depend on the processor, and the host compiles it much faster.
python -m compileall -qq -x '/(tests?|idlelib)/' "$DIRECTORY/python/lib/python3.14"
qemu-aarch64 "$DIRECTORY/python/bin/python3.14" -m pytest -q $CORE_TESTS "$@"
