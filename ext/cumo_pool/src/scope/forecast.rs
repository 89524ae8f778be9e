//! How much a scope is likely to free, so that the pacer need not collect for those bytes.
//!
//! A scope is expected to free what the one on the same line last freed at its end. Once two have made the same
//! amount of garbage, it is expected to free all of that, also what the GC took first. So a scope that runs once,
//! around a whole program, is promised nothing.

use crate::vm::frames;
use magnus::Ruby;
use rustc_hash::FxHashMap;

/// Each run forgets this part of a larger one before it.
const DECAY_DIVISOR: u64 = 8;

/// Code that is made at run time has ever new lines. Beyond so many, all are forgotten.
const MOST_SITES: usize = 4096;

pub type Site = u64;

/// The line that called `CumoPool.scope`, which called the extension.
pub fn site(ruby: &Ruby) -> Site {
    frames::fingerprint::<3>(ruby).0
}

#[derive(Default)]
struct Forecast {
    most_garbage: u64,
    expected: u64,
}

#[derive(Default)]
pub struct Forecasts(FxHashMap<Site, Forecast>);

impl Forecasts {
    pub fn expected(&self, site: Site) -> u64 {
        self.0.get(&site).map_or(0, |forecast| forecast.expected)
    }

    pub fn learn(&mut self, site: Site, freed: u64, collected: u64) {
        if self.0.len() == MOST_SITES {
            self.0.clear();
        }
        let (Forecast { most_garbage, expected }, garbage) = (self.0.entry(site).or_default(), freed + collected);
        let decayed = |bytes: u64| bytes - bytes / DECAY_DIVISOR;
        *expected = freed.max(garbage.min(*most_garbage)).max(decayed(*expected));
        *most_garbage = garbage.max(decayed(*most_garbage));
    }
}
