# shellcheck shell=bash disable=SC2034
# Set-up for the checks of other platforms. They run on Linux x86-64, from the Makefile, which provides maturin and uv.

set -euo pipefail

readonly PLATFORMS_DIRECTORY=$PWD/target/platforms
readonly TOOLCHAIN=$PLATFORMS_DIRECTORY/toolchain

# The latest release for which conda-forge has the standard libraries of all targets. It is older than the
# workspace's rust-version, so every cargo command needs CROSS_OPTIONS.
readonly CROSS_RUST_VERSION=1.94.0
readonly CROSS_OPTIONS=(--locked --ignore-rust-version)

# A pytest argument file. Its tests reach every kernel and solver, and are short enough for an emulator.
readonly CORE_TESTS=@scripts/platforms/core_tests.txt

export OPENBLAS_NUM_THREADS=1

# require_program PROGRAM
require_program() {
    command -v "$1" > /dev/null || { echo "$1 is not on PATH; see CONTRIBUTING.md." >&2; exit 1; }
}

# create_environment PREFIX CONDA_PLATFORM PACKAGE...
# Does nothing if PREFIX was created with the same arguments.
create_environment() {
    local prefix=$1 platform=$2
    shift 2
    [[ -f $prefix/arguments && $(< "$prefix/arguments") == "$platform $*" ]] && return
    require_program micromamba
    rm -rf "$prefix"
    micromamba create --quiet --yes --no-pyc --override-channels --channel conda-forge \
        --platform "$platform" --prefix "$prefix" "$@"
    echo "$platform $*" > "$prefix/arguments"
}

activate_cross_toolchain() {
    create_environment "$TOOLCHAIN" linux-64 "rust=$CROSS_RUST_VERSION" rust-src \
        rust-std-{aarch64-unknown-linux-gnu,aarch64-apple-darwin,x86_64-pc-windows-msvc} \
        gcc_impl_linux-aarch64 sysroot_linux-aarch64=2.34 gcc_impl_win-64
    export PATH=$TOOLCHAIN/bin:$PATH CARGO_TARGET_DIR=$PLATFORMS_DIRECTORY/build
}

# build_wheel OUTPUT_DIRECTORY MATURIN_OPTION...
build_wheel() {
    local output_directory=$1
    shift
    rm -rf "$output_directory"
    maturin build --release --out "$output_directory" "$@"
}

# install_wheel WHEEL UV_OPTION...
# uv evaluates environment markers for --python-platform, where pip would evaluate them for the host.
install_wheel() {
    uv pip install --quiet --only-binary :all: --reinstall-package riata --group core-test "$@"
}
