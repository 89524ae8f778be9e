//! One running `CumoPool.measure`: what a single Ruby thread allocates and holds.

use super::{add, with_observers};
use crate::ruby::function;
use crate::vm::collect;
use cumo_pool_core::pacer::Collection;
use magnus::prelude::*;
use magnus::rb_sys::AsRawValue;
use magnus::{Error, RModule, Ruby};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Measure {
    /// Only compared. The GC does not move a thread while it runs.
    thread: rb_sys::VALUE,
    allocations: u64,
    bytes: u64,
    sizes: FxHashMap<u64, u64>,
    /// The bytes not yet freed, and the most that they were since Ruby last asked.
    held: u64,
    most_held: u64,
}

impl Measure {
    pub fn allocated(&mut self, ruby: Option<&Ruby>, requested: u64, address: u64) {
        if ruby.is_some_and(|ruby| ruby.thread_current().as_raw() == self.thread) {
            (self.allocations, self.bytes) = (self.allocations + 1, self.bytes.saturating_add(requested));
            self.held = self.held + requested - self.sizes.insert(address, requested).unwrap_or(0);
            self.most_held = self.most_held.max(self.held);
        }
    }

    pub fn freeing(&mut self, address: u64) {
        self.held -= self.sizes.remove(&address).unwrap_or(0);
    }
}

fn start(ruby: &Ruby) -> u64 {
    add(|observers| &mut observers.measures, Measure { thread: ruby.thread_current().as_raw(), ..Measure::default() })
}

/// All are zero in a child that was forked meanwhile.
fn read(id: u64) -> (u64, u64, u64, u64) {
    let figures = |it: &mut Measure| (it.allocations, it.bytes, it.held, std::mem::take(&mut it.most_held));
    with_observers(|observers| observers.measures.get_mut(&id).map(figures)).unwrap_or_default()
}

pub fn init(native: RModule) -> Result<(), Error> {
    native.define_singleton_method("measure_start", function!(start, 0))?;
    native
        .define_singleton_method("collect_young", function!(|ruby: &Ruby| collect::now(ruby, Collection::Minor), 0))?;
    native.define_singleton_method("measure_read", function!(read, 1))
}
