//! A caching pool: one lane for each queue, over one source.
//!
//! A warm allocation or free takes its own lane's lock and writes nothing that another
//! lane reads often. Everything else is in `growth`, `streams` and `release`.

mod directory;
mod growth;
mod lane;
mod overhead;
mod policy;
mod release;
mod report;
mod streams;
#[cfg(test)]
mod tests;

pub use crate::arena::{BlockReport, BlockState};
pub use release::{IDLE_CHECKS, IDLE_KEPT, Progress};
pub use report::{SegmentReport, Stats};

use crate::allocator::{Allocator, Block, Request};
use crate::arena::Class;
use crate::base::fork::ForkGeneration;
use crate::base::size::{self, MAX_BLOCK};
use crate::base::sync::{AtomicBool, Mutex};
use crate::base::{Error, Kind, Owner, Queue, Result, StreamHandle};
use crate::source::Source;
use directory::Directory;
use growth::Growth;
use lane::{Lane, LaneState};
use std::ops::DerefMut;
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
    /// A pool with an initial size serves requests of every size from it.
    has_classes: bool,
    generation: ForkGeneration,
    closed: AtomicBool,
    /// Never shrinks; a lane without segments is given to the next new queue.
    lanes: boxcar::Vec<Lane>,
    directory: Directory,
    /// Held while segments go back to the source, which waits for the card.
    releasing: Mutex<()>,
    growth: Mutex<Growth>,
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
            has_classes: initial_size == 0,
            generation: ForkGeneration::now(),
            closed: AtomicBool::new(false),
            lanes: boxcar::Vec::new(),
            directory: Directory::new(),
            releasing: Mutex::default(),
            growth: Mutex::default(),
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

    #[inline]
    fn class_of(&self, request: &Request) -> Class {
        if self.has_classes { policy::class_of(request.size, request.residence) } else { Class::Large }
    }

    /// The warm path: the address of a cached block, of the rounded size. `queue` is what the request's
    /// stream means for this pool's source.
    #[inline(always)]
    pub(crate) fn try_allocate(&self, queue: &Queue, request: &Request) -> Option<u64> {
        self.try_lane(self.directory.guess_for_queue(queue).load(Relaxed) as usize, queue, request)
    }

    #[inline(always)]
    fn try_lane(&self, lane: usize, queue: &Queue, request: &Request) -> Option<u64> {
        let lane = self.lanes.get(lane).filter(|_| (1..=MAX_BLOCK).contains(&request.size))?;
        let (size, class) = (size::round(request.size), self.class_of(request));
        self.change(lane, |state| state.allocate(queue, size, class, request.owner))
    }

    pub(crate) fn allocate_on(&self, queue: &Queue, request: Request) -> Result<Block> {
        let warm = self
            .try_allocate(queue, &request)
            .or_else(|| self.try_lane(self.directory.find_queue(queue)?, queue, &request));
        let address = warm.map_or_else(|| self.allocate_slowly(queue, request), Ok)?;
        Ok(Block { address, size: size::round(request.size), kind: self.kind, queue: *queue })
    }

    /// Runs what may change a lane's used bytes, and keeps the peak.
    #[inline(always)]
    fn change<T>(&self, lane: &Lane, change: impl FnOnce(&mut LaneState) -> Option<T>) -> Option<T> {
        let mut state = lane.state.lock();
        let result = change(&mut state)?;
        let used = state.arena.counters().used;
        lane.used.store(used, Relaxed);
        if used > state.peak {
            state.peak = used;
            self.note_peak();
        }
        Some(result)
    }

    /// The warm path of a free: the block's size, if `owner` holds it in the lane that the directory guesses.
    #[inline(always)]
    pub(crate) fn try_free(&self, address: u64, owner: Owner) -> Option<u64> {
        let lane = self.lanes.get(self.directory.guess_for_address(address))?;
        self.change(lane, |state| state.arena.free(address, owner))
    }

    /// Returns the block's size, or nothing if `owner` holds no block at `address`.
    pub(crate) fn free_anywhere(&self, address: u64, owner: Owner) -> Option<u64> {
        self.try_free(address, owner)
            .or_else(|| self.change(self.lane_of(address)?, |state| state.arena.free(address, owner)))
    }

    /// Corrects the guess.
    #[cold]
    fn lane_of(&self, address: u64) -> Option<&Lane> {
        self.check_process().ok()?;
        let (segment, lane) = self.source.segments().find(address)?;
        self.lanes.get(lane).inspect(|_| self.directory.correct_address(address, &segment, lane))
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

    /// Locks each lane in turn.
    fn states(&self) -> impl Iterator<Item = impl DerefMut<Target = LaneState>> {
        self.all_lanes().map(|lane| lane.state.lock())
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
        self.free_anywhere(address, owner).ok_or(Error::UnknownBlock(address))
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
        self.change(self.lane_of(address)?, |state| state.arena.resize(address, size).then_some(size))
    }

    fn free_all_blocks(&self, stream: Option<StreamHandle>) -> Result<()> {
        self.check_process()?;
        self.release_cached(stream)
    }

    fn check(&self) -> Result<(), String> {
        self.check_invariants()
    }
}
