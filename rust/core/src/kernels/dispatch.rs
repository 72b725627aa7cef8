//! Run-time selection of the SIMD instruction set.

use std::sync::LazyLock;

use pulp::Arch;

/// The instruction sets that this CPU supports, widest first.
pub(super) fn detect_instruction_sets() -> Vec<(&'static str, Arch)> {
    let sets = [
        #[cfg(target_arch = "x86_64")]
        pulp::x86::V4::try_new().map(|simd| ("avx512", Arch::V4(simd))),
        #[cfg(target_arch = "x86_64")]
        pulp::x86::V3::try_new().map(|simd| ("avx2", Arch::V3(simd))),
        #[cfg(target_arch = "aarch64")]
        pulp::aarch64::Neon::try_new().map(|simd| ("neon", Arch::Neon(simd))),
        Some(("portable", Arch::Scalar)),
    ];
    sets.into_iter().flatten().collect()
}

static SELECTED_INSTRUCTION_SET: LazyLock<(&str, Arch)> = LazyLock::new(|| {
    let sets = detect_instruction_sets();
    let requested = std::env::var("RIATA_SIMD").unwrap_or_default();
    *sets
        .iter()
        .find(|(name, _)| *name == requested)
        .unwrap_or(&sets[0])
});

#[cfg(test)]
thread_local! {
    /// Overrides the instruction set on this thread.
    pub(super) static ARCH_OVERRIDE: std::cell::Cell<Option<Arch>> = const { std::cell::Cell::new(None) };
}

/// The instruction set in use: `avx512`, `avx2`, `neon` or `portable`. It is the widest that the CPU supports,
/// unless the environment variable `RIATA_SIMD` names another supported one.
pub fn get_simd_name() -> &'static str {
    SELECTED_INSTRUCTION_SET.0
}

/// Adapts a block size or cost ratio that was tuned on AVX-512 to the instruction set in use.
pub(crate) fn scale_for_simd_width(avx512_value: usize) -> usize {
    if get_simd_name() == "avx512" {
        avx512_value
    } else {
        avx512_value * 2 / 3
    }
}

#[inline(always)]
pub(super) fn get_arch() -> Arch {
    #[cfg(test)]
    if let Some(arch) = ARCH_OVERRIDE.get() {
        return arch;
    }
    SELECTED_INSTRUCTION_SET.1
}

/// Lets the compiler auto-vectorize `body` for the instruction set in use. The closure must be `#[inline(always)]`.
#[inline(always)]
pub(crate) fn vectorize<T>(body: impl FnOnce() -> T) -> T {
    get_arch().dispatch(body)
}

/// `std::array::from_fn`, but always inlined, so that it gets the instruction set of an enclosing [`vectorize`].
#[inline(always)]
pub(crate) fn build_array<const N: usize>(value: impl Fn(usize) -> f64) -> [f64; N] {
    let mut values = [0.0; N];
    for k in 0..N {
        values[k] = value(k);
    }
    values
}
