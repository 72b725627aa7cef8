//! Stateless pseudorandom numbers. Each is a hash of its index, so fits are reproducible on any number of threads.

/// A 64-bit multiply-xorshift hash.
fn hash(index: u64) -> u64 {
    let mut bits = index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    for _ in 0..2 {
        bits = (bits ^ (bits >> 31)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    }
    bits
}

/// A value that is uniformly distributed on `[-1, 1]`.
pub(crate) fn hash_to_uniform(index: usize) -> f64 {
    hash(index as u64) as i64 as f64 / i64::MAX as f64
}

/// A Fisher-Yates shuffle that is determined by `seed`.
pub(crate) fn shuffle(mut items: Vec<usize>, seed: usize) -> Vec<usize> {
    for k in 0..items.len() {
        let fraction = hash((seed as u64) << 32 | k as u64) >> 32;
        items.swap(k, ((fraction * (k as u64 + 1)) >> 32) as usize);
    }
    items
}
