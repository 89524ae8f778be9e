//! A caching pool: one lane for each queue, over one source.
//!
//! A warm allocation or free takes its own lane's lock and writes nothing that another
//! lane reads often. Everything else is the slow path, under the growth lock.

mod directory;
mod growth;
mod lane;
mod peak;
mod policy;
mod release;
mod report;
#[cfg(test)]
mod tests;

pub use crate::arena::{BlockReport, BlockState};
pub use report::{SegmentReport, Stats};

use crate::allocator::{Allocator, Block, Request};
use crate::arena::Class;
use crate::base::fork::ForkGeneration;
use crate::base::size::{self, GRAIN, MAX_BLOCK};
use crate::base::sync::{AtomicBool, Mutex};
use crate::base::{Error, Kind, Owner, Queue, Result, StreamHandle};
use crate::source::Source;
use directory::Directory;
use growth::Growth;
use lane::Lane;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

const NAME: &str = "this pool";

#[derive(Debug, Clone, Copy, Default)]
pub struct PoolOptions {
    /// Reserved at once, for the null stream.
    pub initial_size: u64,
    /// On this pool's reserved bytes, beside the limit of its device.
    pub limit: Option<u64>,
}

pub struct Pool {
    source: Arc<dyn Source>,
    kind: Kind,
    limit: Option<u64>,
    /// Requests up to this size are kept apart. A pool with an initial size serves all from it.
    tiny_bound: u64,
    generation: ForkGeneration,
    closed: AtomicBool,
    /// Never shrinks; a lane without segments is given to the next new queue.
    lanes: boxcar::Vec<Lane>,
    directory: Directory,
    growth: Mutex<Growth>,
    peak: peak::Peak,
    counts: report::Counts,
}

impl Pool {
    pub fn new(source: Arc<dyn Source>, options: PoolOptions) -> Result<Self> {
        let PoolOptions { initial_size, limit } = options;
        if let Some(limit) = limit.filter(|&limit| size::round(initial_size) > limit) {
            return Err(Error::Argument(format!("initial_size ({initial_size}) is over the limit ({limit})")));
        }
        let kind = source.kind();
        let pool = Self {
            source,
            kind,
            limit,
            tiny_bound: if initial_size > 0 { 0 } else { GRAIN },
            generation: ForkGeneration::now(),
            closed: AtomicBool::new(false),
            lanes: boxcar::Vec::new(),
            directory: Directory::new(),
            growth: Mutex::default(),
            peak: peak::Peak::default(),
            counts: report::Counts::default(),
        };
        if initial_size > 0 {
            pool.reserve(size::round(initial_size))?;
        }
        Ok(pool)
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn source(&self) -> &Arc<dyn Source> {
        &self.source
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    /// Fails in a forked child, where no method may touch an inherited pool.
    #[inline]
    pub fn check_process(&self) -> Result<()> {
        self.generation.check(NAME)
    }

    /// Allocates on `queue`, which is what the request's stream means for this pool's source.
    #[inline]
    pub(crate) fn allocate_on(&self, queue: &Queue, request: Request) -> Result<Block> {
        let class = match request.for_host {
            _ if request.size > self.tiny_bound => Class::General,
            true => Class::HostKept,
            false => Class::Tiny,
        };
        let size = size::round(request.size);
        let lane = self.lanes.get(self.directory.guess_queue(queue)).filter(|_| (GRAIN..=MAX_BLOCK).contains(&size));
        let warm = lane.and_then(|lane| self.cut(lane, |state| state.allocate(queue, size, class, request.owner)));
        let address = warm.map_or_else(|| self.allocate_slowly(queue, request, class), Ok)?;
        Ok(Block { address, size, kind: self.kind, queue: *queue })
    }

    /// Runs a change that may raise a lane's used bytes, and keeps the peak.
    #[inline]
    fn cut<T>(&self, lane: &Lane, change: impl FnOnce(&mut lane::LaneState) -> T) -> T {
        let mut state = lane.state.lock();
        let result = change(&mut state);
        let level = lane.publish(&state);
        drop(state);
        if level > lane.ceiling.load(Relaxed) {
            self.update_peak(lane, level);
        }
        result
    }

    /// Returns the block's size, or nothing if `owner` holds no block at `address`.
    #[inline]
    pub(crate) fn try_free(&self, address: u64, owner: Owner) -> Option<u64> {
        let guess = self.lanes.get(self.directory.guess_address(address));
        guess.and_then(|lane| lane.free(address, owner)).or_else(|| self.lane_of(address)?.free(address, owner))
    }

    #[cold]
    fn lane_of(&self, address: u64) -> Option<&Lane> {
        self.check_process().ok()?;
        self.lanes.get(self.directory.find(address)?)
    }

    /// The live block that holds `address`, and its owner.
    pub fn block_around(&self, address: u64) -> Option<(Block, Owner)> {
        let state = self.lane_of(address)?.state.lock();
        match state.arena.block_around(address)? {
            BlockReport { address, size, state: BlockState::Used(owner) } => {
                Some((Block { address, size, kind: self.kind, queue: state.queue }, owner))
            }
            _ => None,
        }
    }

    fn all_lanes(&self) -> impl Iterator<Item = &Lane> {
        self.lanes.iter().map(|(_, lane)| lane)
    }
}

impl Allocator for Pool {
    #[inline]
    fn allocate(&self, request: Request) -> Result<Block> {
        self.check_process()?;
        self.allocate_on(&self.source.queue(request.stream)?, request)
    }

    #[inline]
    fn free(&self, address: u64, owner: Owner) -> Result<u64> {
        self.check_process()?;
        self.try_free(address, owner).ok_or(Error::UnknownBlock(address))
    }

    fn owns(&self, address: u64) -> bool {
        self.lane_of(address).is_some_and(|lane| lane.state.lock().arena.block_at(address).is_some())
    }

    fn gives(&self, kind: Kind) -> bool {
        kind == self.kind
    }

    fn find_queue(&self, request: &Request, found: &mut dyn FnMut(&Queue) -> bool) -> bool {
        self.source.queue(request.stream).is_ok_and(|queue| found(&queue))
    }

    fn resize_in_place(&self, address: u64, size: u64) -> Option<u64> {
        let size = Some(size::round(size)).filter(|&size| size > 0)?;
        self.cut(self.lane_of(address)?, |state| state.resize(address, size)).then_some(size)
    }

    fn free_all_blocks(&self, stream: Option<StreamHandle>) -> Result<()> {
        self.check_process()?;
        self.release_cached(stream)
    }

    fn check(&self) -> Result<(), String> {
        self.check_invariants()
    }
}
