//! Seeded property tests: no input panics, and what is written reads back the same.

mod files;
mod values;

use proptest::{prelude::*, test_runner::RngSeed};

fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}
