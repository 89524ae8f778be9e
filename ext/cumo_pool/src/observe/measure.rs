//! One running `CumoPool.measure`: what a single Ruby thread allocates, and the most that it needs at once.

use super::{census, next_id, take, with_observers};
use crate::vm::{self, statistics};
use cumo_pool_core::allocator::Block;
use magnus::prelude::*;
use magnus::rb_sys::AsRawValue;
use magnus::{Error, RModule, Ruby};
use crate::ruby::{function};
use rb_sys::VALUE;
use rustc_hash::FxHashMap;

/// A census comes once the blocks held are this part over the most that is known to have been needed. So the true
/// peak is less than that over the known one.
const ERROR_DIVISOR: u64 = 5;

pub struct Measure {
    /// Only compared. The GC does not move a thread while it runs.
    thread: VALUE,
    allocations: u64,
    bytes: u64,
    search: Option<PeakSearch>,
}

/// Tells the thread's live blocks from its garbage.
#[derive(Default)]
struct PeakSearch {
    sizes: FxHashMap<u64, u64>,
    held: u64,
    peak: u64,
    /// The most held since a census was asked for, less what that has found dead. Zero while none is under way.
    claimed: u64,
    stage: CensusStage,
}

#[derive(Default, PartialEq)]
enum CensusStage {
    #[default]
    Awaited,
    Collecting,
    /// The collection is over, but before Ruby 3.4 its finalizers are yet to run.
    Finalizing,
}

impl PeakSearch {
    fn settle(&mut self) {
        self.peak = self.peak.max(std::mem::take(&mut self.claimed));
        self.stage = CensusStage::Awaited;
    }

    fn allocated(&mut self, requested: u64, address: u64) {
        if self.stage == CensusStage::Finalizing {
            self.settle();
        }
        self.held += requested;
        self.held -= self.sizes.insert(address, requested).unwrap_or(0);
        if self.held > self.peak + self.peak / ERROR_DIVISOR {
            self.claimed = self.claimed.max(self.held);
            census::schedule();
        }
    }

    fn freeing(&mut self, address: u64) {
        let Some(size) = self.sizes.remove(&address) else { return };
        self.held -= size;
        if self.stage == CensusStage::Finalizing
            && vm::ruby_if_usable().is_some_and(|it| !statistics::is_finalizing(&it))
        {
            self.settle();
        }
        if self.stage != CensusStage::Awaited {
            self.claimed = self.claimed.saturating_sub(size);
        }
    }
}

impl Measure {
    pub fn allocated(&mut self, ruby: &Ruby, requested: u64, block: &Block) {
        if self.thread == ruby.thread_current().as_raw() {
            self.allocations += 1;
            self.bytes = self.bytes.saturating_add(requested);
            self.search.iter_mut().for_each(|search| search.allocated(requested, block.address));
        }
    }

    pub fn freeing(&mut self, address: u64) {
        self.search.iter_mut().for_each(|search| search.freeing(address));
    }

    pub fn begin_census(&mut self) {
        self.search.iter_mut().for_each(|search| search.stage = CensusStage::Collecting);
    }

    pub fn end_census(&mut self) {
        self.search.iter_mut().for_each(|search| search.stage = CensusStage::Finalizing);
    }
}

fn start(ruby: &Ruby, wants_peak: bool) -> u64 {
    let (id, thread) = (next_id(), ruby.thread_current().as_raw());
    let measure = Measure { thread, allocations: 0, bytes: 0, search: wants_peak.then(PeakSearch::default) };
    with_observers(|observers| observers.measures.push((id, measure)));
    id
}

/// The allocations, their bytes and the peak; none in a child that was forked meanwhile.
fn stop(id: u64) -> (u64, u64, Option<u64>) {
    let result = |it: Measure| (it.allocations, it.bytes, it.search.map(|search| search.peak.max(search.claimed)));
    with_observers(|observers| take(&mut observers.measures, id)).map_or((0, 0, None), result)
}

pub fn init(native: RModule) -> Result<(), Error> {
    native.define_singleton_method("measure_start", function!(start, 1))?;
    native.define_singleton_method("measure_stop", function!(stop, 1))
}
