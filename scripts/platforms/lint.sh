#!/usr/bin/env bash
# Type-checks the Rust workspace and the Python package for macOS arm64 and Windows, and lints the workflows.

source scripts/platforms/common.sh
activate_cross_toolchain

for target in aarch64-apple-darwin x86_64-pc-windows-msvc; do
    # Criterion's build needs a C compiler for the target, so the benchmarks' crate is checked without them.
    RUSTFLAGS="--deny warnings" cargo check "${CROSS_OPTIONS[@]}" --workspace --lib --tests --examples --target $target
done
for platform in darwin win32; do
    python -m mypy --platform $platform
done

create_environment "$PLATFORMS_DIRECTORY/linters" linux-64 actionlint shellcheck
PATH=$PLATFORMS_DIRECTORY/linters/bin:$PATH
actionlint
shellcheck scripts/platforms/*.sh
