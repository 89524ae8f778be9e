//! One running `CumoPool.measure`: what a single Ruby thread allocates.

use super::{next_id, take, with_observers};
use magnus::prelude::*;
use magnus::{Error, RModule, Ruby, function};
use rb_sys::VALUE;

pub struct Measure {
    /// Only compared. The GC does not move a thread while it runs.
    thread: VALUE,
    allocations: u64,
    bytes: u64,
}

impl Measure {
    pub fn allocated(&mut self, ruby: &Ruby, requested: u64) {
        if self.thread == current_thread(ruby) {
            self.allocations += 1;
            self.bytes = self.bytes.saturating_add(requested);
        }
    }
}

fn current_thread(_gvl: &Ruby) -> VALUE {
    // SAFETY: the GVL is held, and the call allocates nothing.
    unsafe { rb_sys::rb_thread_current() }
}

fn start(ruby: &Ruby) -> u64 {
    let (id, measure) = (next_id(), Measure { thread: current_thread(ruby), allocations: 0, bytes: 0 });
    with_observers(|observers| observers.measures.push((id, measure)));
    id
}

/// The allocations and their bytes; none in a child that was forked meanwhile.
fn stop(id: u64) -> (u64, u64) {
    with_observers(|observers| take(&mut observers.measures, id)).map_or((0, 0), |it| (it.allocations, it.bytes))
}

pub fn init(native: RModule) -> Result<(), Error> {
    native.define_singleton_method("measure_start", function!(start, 0))?;
    native.define_singleton_method("measure_stop", function!(stop, 1))
}
