#!/usr/bin/env bash
# Builds a Windows x86-64 wheel, and runs the core Python tests and those of threads and files under Wine.
#
# The release wheel is linked by MSVC, whose libraries cannot be redistributed. This one is linked by MinGW.

source scripts/platforms/common.sh
require_program wine
activate_cross_toolchain

readonly TARGET=x86_64-pc-windows-gnu
readonly DIRECTORY=$PLATFORMS_DIRECTORY/windows

# conda-forge has no standard library for TARGET, so cargo builds one. That leaves out the two start-up objects.
# RUSTC_BOOTSTRAP would invalidate the build cache of the other checks.
export RUSTC_BOOTSTRAP=1 CARGO_TARGET_DIR=$DIRECTORY/build
mkdir -p "$TOOLCHAIN/lib/rustlib/$TARGET/lib"
for name in rsbegin rsend; do
    rustc --target $TARGET --emit obj -o "$TOOLCHAIN/lib/rustlib/$TARGET/lib/$name.o" \
        "$TOOLCHAIN/lib/rustlib/src/rust/library/rtstartup/$name.rs"
done
build_wheel "$DIRECTORY/dist" "${CROSS_OPTIONS[@]}" --target $TARGET -Z build-std

create_environment "$DIRECTORY/python" win-64 "python=3.14.*=*_cp314"
install_wheel "$DIRECTORY"/dist/*.whl --target "$DIRECTORY/python/Lib/site-packages" --python-platform windows

# Wine 8 lacks this DLL, from which Rust's standard library imports its source of random bytes.
printf 'EXPORTS\nProcessPrng = advapi32.SystemFunction036\n' > "$DIRECTORY/bcryptprimitives.def"
x86_64-w64-mingw32-gcc -shared -o "$DIRECTORY/python/bcryptprimitives.dll" "$DIRECTORY/bcryptprimitives.def"

# This module calls a function that Wine 8 lacks, and the module `platform` works without it.
rm -f "$DIRECTORY/python/DLLs/_wmi.pyd"

# Wine's own ucrtbase lacks complex functions that NumPy calls, so Python's copy is used.
export WINEPREFIX=$DIRECTORY/wine WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase=n,b;mscoree=;mshtml="
wine winecfg -v win10

# Under Wine, Python starts only if its standard streams are pipes or a terminal.
true | wine "$DIRECTORY/python/python.exe" -m pytest -q $CORE_TESTS \
    tests/export/test_model_file.py tests/runtime/test_{free_threading,memory,progress,threads}.py "$@" 2>&1 | cat
