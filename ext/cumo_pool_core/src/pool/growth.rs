//! The slow path: finding a queue's lane, growing it, and what to do when that fails.

use super::policy::{self, OverheadCap};
use super::{Lane, Pool};
use crate::allocator::{Effort, Request};
use crate::arena::{Class, SegmentSpec};
use crate::base::size::{self, MAX_BLOCK};
use crate::base::{Error, OutOfMemory, Owner, Queue, Refusal, Result, StreamHandle};
use crate::source::Placement;
use std::sync::atomic::Ordering::Relaxed;

/// Its lock also serialises every change to the set of lanes and segments.
#[derive(Default)]
pub struct Growth {
    pub overhead_cap: OverheadCap,
    /// The address of the initial segment, which the overhead cap spares.
    pub initial: Option<u64>,
    /// The size for which growth was just refused. Its retry at more effort goes on from there.
    refused: Option<u64>,
}

/// One request on its way through the slow path.
struct Need<'a> {
    queue: &'a Queue,
    lane: usize,
    size: u64,
    class: Class,
    owner: Owner,
    effort: Effort,
}

impl Pool {
    #[cold]
    pub(super) fn allocate_slowly(&self, queue: &Queue, request: Request, class: Class) -> Result<u64> {
        let Request { size: requested, owner, effort, .. } = request;
        if requested == 0 && !self.is_closed() {
            return Ok(0);
        }
        effort.allows(Effort::Grow)?;
        let mut growth = self.growth.lock();
        if self.is_closed() {
            return Err(Error::Closed("pool"));
        }
        let need = Need { queue, lane: self.lane_for(queue), size: size::round(requested), class, owner, effort };
        self.satisfy(&mut growth, &need).map_err(|error| {
            error.amend_out_of_memory(|details| {
                let stats = self.stats();
                (details.requested, details.total) = (requested, stats.used_bytes + stats.free_bytes);
                details.idle = stats.reserved_bytes - stats.used_bytes;
            })
        })
    }

    fn satisfy(&self, growth: &mut Growth, need: &Need) -> Result<u64> {
        if let Some(address) = self.reuse(need, need.class)? {
            return Ok(address);
        }
        let limit = self.tightest_limit(need.queue)?;
        if need.size > limit.min(MAX_BLOCK) {
            // Nothing can help, so the cache stays as it is.
            return Err(self.over_limit(need.size, need.queue, limit));
        }
        if growth.refused.take() != Some(need.size) || need.effort == Effort::Grow {
            self.cap_overhead(growth, need);
            match self.grow(need, limit) {
                Err(error) if error.is_out_of_memory() => {
                    growth.refused = (need.effort == Effort::Grow).then_some(need.size)
                }
                done => return done,
            }
        }
        need.effort.allows(Effort::Reclaim)?;
        // A failed release is not this request's failure; the source retries it later.
        _ = self.release_empties(growth, |_, _| true);
        let refusal = match self.grow(need, limit) {
            Err(error) if error.is_out_of_memory() => error,
            done => return done,
        };
        // Only holes are left. A block in the wrong class is slower, not wrong.
        for class in Class::ALL.into_iter().rev().filter(|&class| class != need.class) {
            if let Some(address) = self.reuse(need, class)? {
                return Ok(address);
            }
        }
        self.borrow(need)?.ok_or(refusal)
    }

    /// The lane of `queue`: its own, one without segments, or a new one.
    fn lane_for(&self, queue: &Queue) -> usize {
        let find = |wanted: &dyn Fn(&super::lane::LaneState) -> bool| {
            self.lanes.iter().find(|(_, lane)| wanted(&lane.state.lock()))
        };
        let index = if let Some((index, _)) = find(&|state| state.queue == *queue) {
            index
        } else {
            self.release_predecessors(queue);
            match find(&|state| state.arena.counters().reserved == 0) {
                Some((index, lane)) => {
                    let mut state = lane.state.lock();
                    (state.queue, state.returned_loans) = (*queue, 0);
                    index
                }
                None => self.lanes.push(Lane::new(*queue)),
            }
        };
        self.directory.remember_queue(queue, index);
        index
    }

    fn reuse(&self, need: &Need, class: Class) -> Result<Option<u64>> {
        let lane = &self.lanes[need.lane];
        loop {
            // The wait is outside the lane's lock, which frees take. A loan that returns meanwhile needs another.
            let returns = lane.state.lock().returned_loans;
            if returns > 0 {
                self.source.synchronize(&need.queue.context)?;
            }
            let outcome = self.cut(lane, |state| {
                state.returned_loans -= returns;
                let fits = need.size <= MAX_BLOCK;
                (state.returned_loans == 0)
                    .then(|| fits.then(|| state.arena.allocate_thoroughly(need.size, class, need.owner))?)
            });
            if let Some(address) = outcome {
                return Ok(address);
            }
        }
    }

    fn cap_overhead(&self, growth: &mut Growth, need: &Need) {
        let (request, reserved) = ((*need.queue, need.size), self.reserved());
        let segment = policy::segment_sizes(need.size, need.class, reserved)[0];
        let peak = (self.used() + need.size).max(self.peak_used());
        if growth.overhead_cap.should_release(request, segment, reserved, peak) {
            let initial = growth.initial;
            let spared = |queue: &Queue, span: &SegmentSpec| {
                Some(span.address) == initial || (queue == need.queue && need.size <= policy::SMALL_BLOCK)
            };
            _ = self.release_empties(growth, |queue, span| !spared(queue, span));
            if self.reserved() < reserved {
                growth.overhead_cap.note_release();
            }
        }
        growth.overhead_cap.note_growth(request);
    }

    fn grow(&self, need: &Need, limit: u64) -> Result<u64> {
        let mut sizes = policy::segment_sizes(need.size, need.class, self.reserved()).into_iter().peekable();
        let span = loop {
            let size = sizes.next().unwrap_or(need.size);
            match self.acquire(need.queue, need.lane, size, need.class) {
                Ok(address) => {
                    break SegmentSpec { address, size, class: need.class, keep_whole: policy::is_large(size, limit) };
                }
                Err(error) if error.is_out_of_memory() && sizes.peek().is_some() => {}
                Err(error) => return Err(error),
            }
        };
        Ok(self.cut(&self.lanes[need.lane], |state| state.arena.add_and_allocate(span, need.size, need.owner)))
    }

    /// Buys the initial segment.
    pub(super) fn reserve(&self, size: u64) -> Result<()> {
        let mut growth = self.growth.lock();
        let queue = self.source.queue(StreamHandle::NULL)?;
        if size > MAX_BLOCK {
            return Err(self.over_limit(size, &queue, self.tightest_limit(&queue)?));
        }
        let (lane, class) = (self.lane_for(&queue), Class::General);
        let address = self.acquire(&queue, lane, size, class)?;
        self.lanes[lane].state.lock().arena.add_empty(SegmentSpec { address, size, class, keep_whole: false });
        growth.initial = Some(address);
        Ok(())
    }

    fn acquire(&self, queue: &Queue, lane: usize, size: u64, class: Class) -> Result<u64> {
        let reserved = self.reserved();
        if let Some(limit) = self.limit.filter(|&limit| size > limit - reserved) {
            return Err(OutOfMemory::new(size, Refusal::PoolLimit, limit, reserved).into());
        }
        let placement = if class == Class::HostKept { Placement::Host } else { Placement::Card };
        let address = self.source.acquire(size, queue, placement)?;
        self.directory.add(address, size, lane);
        self.counts.reserved.store(reserved + size, Relaxed);
        self.counts.peak_reserved.fetch_max(reserved + size, Relaxed);
        self.counts.driver_allocations.fetch_add(1, Relaxed);
        Ok(address)
    }

    /// Takes a hole from another queue of the same context. Memory of another context
    /// would die with it.
    fn borrow(&self, need: &Need) -> Result<Option<u64>> {
        for (_, lane) in self.lanes.iter().filter(|(index, _)| *index != need.lane) {
            let taken = self.cut(lane, |state| {
                let mut classes = Class::ALL.into_iter().rev().filter(|_| state.queue.context == need.queue.context);
                let address =
                    classes.find_map(|class| state.arena.allocate_thoroughly(need.size, class, need.owner))?;
                state.lent.insert(address);
                Some(address)
            });
            if let Some(address) = taken {
                // After the take, so that it covers whoever freed the block last.
                let waited = self.source.synchronize(&need.queue.context);
                return waited.map(|()| Some(address)).inspect_err(|_| _ = lane.free(address, need.owner));
            }
        }
        Ok(None)
    }

    fn tightest_limit(&self, queue: &Queue) -> Result<u64> {
        Ok(self.source.limit(&queue.context)?.min(self.limit.unwrap_or(u64::MAX)))
    }

    fn over_limit(&self, size: u64, queue: &Queue, limit: u64) -> Error {
        if self.limit == Some(limit) {
            OutOfMemory::new(size, Refusal::PoolLimit, limit, self.reserved()).into()
        } else {
            OutOfMemory::new(size, Refusal::Limit, limit.min(MAX_BLOCK), self.source.reserved(&queue.context)).into()
        }
    }
}
