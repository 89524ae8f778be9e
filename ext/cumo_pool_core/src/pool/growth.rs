//! The slow path: finding a queue's lane, growing it, and steps 1 and 2 of the retry ladder.

use super::policy::{self, OverheadCap};
use super::{Lane, Pool, Stats};
use crate::allocator::{Effort, Request};
use crate::arena::{Arena, Class, SegmentSpec};
use crate::base::size::{self, MAX_BLOCK};
use crate::base::{Error, OutOfMemory, Owner, Queue, Refusal, Result, StreamHandle};
use crate::source::Placement;
use std::sync::atomic::Ordering::Relaxed;

/// Its lock also serialises additions to the lanes and the segments. It is never held while waiting for the card.
#[derive(Default)]
pub struct Growth {
    pub overhead_cap: OverheadCap,
    /// The address of the initial segment, which goes back only on request or to make room.
    pub initial: Option<u64>,
    /// The size for which growth was just refused. Its retry at more effort goes on from there.
    refused: Option<u64>,
}

/// One request on its way through the slow path.
struct Need<'a> {
    queue: &'a Queue,
    size: u64,
    class: Class,
    owner: Owner,
    effort: Effort,
}

impl Pool {
    #[cold]
    pub(super) fn allocate_slowly(&self, queue: &Queue, request: Request) -> Result<u64> {
        let Request { size: requested, owner, effort, .. } = request;
        self.check_open()?;
        if requested == 0 {
            return Ok(0);
        }
        effort.allows(Effort::Grow)?;
        let need = Need { queue, size: size::round(requested), class: self.class_of(&request), owner, effort };
        self.satisfy(&need).map_err(|error| {
            error.amend_out_of_memory(|details| {
                let stats = self.stats();
                (details.requested, details.total) = (requested, stats.used_bytes + stats.free_bytes);
                details.idle = stats.reserved_bytes - stats.used_bytes;
                details.pool = Some(std::ptr::from_ref(self).addr());
            })
        })
    }

    fn check_open(&self) -> Result<()> {
        if self.is_closed() { Err(Error::Closed("pool")) } else { Ok(()) }
    }

    fn satisfy(&self, need: &Need) -> Result<u64> {
        if let Some(address) = self.reuse(need, |arena| arena.allocate_thoroughly(need.size, need.class, need.owner))? {
            return Ok(address);
        }
        if need.effort == Effort::Headroom {
            self.source.yield_headroom(need.size, &need.queue.context);
        }
        let limit = self.tightest_limit(need.queue)?;
        if need.size > limit.min(MAX_BLOCK) {
            // Nothing can help, so the cache stays as it is.
            return Err(self.over_limit(need.size, need.queue, limit));
        }
        let sizes = self.plan(need);
        let was_refused = self.growth.lock().refused.take() == Some(need.size);
        if !was_refused || need.effort == Effort::Grow {
            self.make_way(need, sizes[0]);
            match self.grow(need, &sizes, limit) {
                Err(error) if error.is_out_of_memory() => {}
                done => return done,
            }
        }
        need.effort.allows(Effort::Reclaim).inspect_err(|_| self.growth.lock().refused = Some(need.size))?;
        // A failed release is not this request's failure; the source retries it later.
        _ = self.release_empties(|_, _| true);
        let refusal = match self.grow(need, &sizes, limit) {
            Err(error) if error.is_out_of_memory() => error,
            done => return done,
        };
        // Only holes are left. A block in the wrong place is slower, or pins a segment, but is not wrong.
        match self.reuse(need, |arena| arena.allocate_anywhere(need.size, need.owner))? {
            Some(address) => Ok(address),
            None => self.borrow(need)?.ok_or(refusal),
        }
    }

    fn own_lane(&self, queue: &Queue) -> Option<&Lane> {
        self.lanes.get(self.directory.find_queue(queue)?)
    }

    /// Takes a block that the queue's lane has, after waiting for the borrowers of any that came back.
    fn reuse(&self, need: &Need, take: impl FnOnce(&mut Arena) -> Option<u64>) -> Result<Option<u64>> {
        let Some(lane) = self.own_lane(need.queue).filter(|_| need.size <= MAX_BLOCK) else { return Ok(None) };
        while let Some(returned) =
            Some(lane.state.lock()).filter(|state| state.needs_wait).map(|state| state.returned_loans)
        {
            // Outside the lane's lock, which frees take. A loan that returns meanwhile needs another wait.
            self.source.synchronize(&need.queue.context)?;
            let mut state = lane.state.lock();
            state.needs_wait &= state.returned_loans != returned;
        }
        Ok(self.change(lane, |state| state.is_ready_for(need.queue).then(|| take(&mut state.arena))?))
    }

    /// The segment sizes to try.
    fn plan(&self, need: &Need) -> Vec<u64> {
        let (held, outgrown) = self.own_lane(need.queue).map_or((0, false), |lane| {
            let arena = &mut lane.state.lock().arena;
            (
                arena.reserved_for(need.class),
                arena.empty_segments().iter().any(|(spec, _)| policy::has_outgrown(need.size, spec.size)),
            )
        });
        policy::segment_sizes(need.size, need.class, held, outgrown)
    }

    /// Releases what should not stay beside a new segment of this size.
    fn make_way(&self, need: &Need, segment: u64) {
        let stream = need.queue.stream;
        // A handle that comes back with a new id shows that its last stream was destroyed.
        if self.own_lane(need.queue).is_none() && !stream.is_null() && stream != StreamHandle::PER_THREAD {
            _ = self.release_empties(|old, _| old.stream == stream);
        }
        let stats = Stats { reserved_bytes: self.reserved(), ..self.stats() };
        let surplus = self.growth.lock().overhead_cap.surplus(need.queue, need.size, segment, &stats);
        if surplus > 0 {
            // A program that only adds small blocks sees its own lane keep what it has.
            self.release_surplus(surplus, |queue| queue == need.queue && need.class != Class::Large);
        }
    }

    /// The lane of `queue`: its own, one without segments, or a new one. Needs the growth lock.
    fn lane_for(&self, queue: &Queue) -> usize {
        self.directory.find_queue(queue).unwrap_or_else(|| {
            let vacant = self.lanes.iter().find_map(|(index, lane)| {
                let mut state = Some(lane.state.lock()).filter(|state| state.arena.counters().reserved == 0)?;
                state.needs_wait = false;
                Some((index, Some(std::mem::replace(&mut state.queue, *queue))))
            });
            let (index, previous) = vacant.unwrap_or_else(|| (self.lanes.push(Lane::new(*queue)), None));
            self.directory.assign(index, queue, previous);
            index
        })
    }

    fn grow(&self, need: &Need, sizes: &[u64], limit: u64) -> Result<u64> {
        let _growth = self.growth.lock();
        self.check_open()?;
        let (index, mut sizes) = (self.lane_for(need.queue), sizes.iter().peekable());
        let lane = &self.lanes[index];
        // Another thread may have grown the lane while this one waited for the lock.
        if let Some(address) = self.change(lane, |state| state.allocate(need.queue, need.size, need.class, need.owner))
        {
            return Ok(address);
        }
        let (address, size) = loop {
            let &size = sizes.next().unwrap_or(&need.size);
            match self.acquire(need.queue, index, size, need.class) {
                Err(error) if error.is_out_of_memory() && sizes.peek().is_some() => {}
                acquired => break (acquired?, size),
            }
        };
        let spec = SegmentSpec {
            address,
            size,
            class: need.class,
            smallest_request: policy::smallest_request(size, limit),
            mixes_sizes: need.class != Class::Large,
        };
        self.change(lane, |state| Some(state.arena.add_and_allocate(spec, need.size, need.owner)));
        Ok(address)
    }

    /// Buys the initial segment.
    pub(super) fn reserve(&self, size: u64) -> Result<()> {
        let mut growth = self.growth.lock();
        let queue = self.source.queue(StreamHandle::NULL)?;
        if size > MAX_BLOCK {
            return Err(self.over_limit(size, &queue, self.tightest_limit(&queue)?));
        }
        let (lane, class) = (self.lane_for(&queue), Class::Large);
        let address = self.acquire(&queue, lane, size, class)?;
        self.lanes[lane].state.lock().arena.add_empty(SegmentSpec {
            address,
            size,
            class,
            smallest_request: 0,
            mixes_sizes: true,
        });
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
        self.counts.peak_reserved.fetch_max(self.counts.reserved.fetch_add(size, Relaxed) + size, Relaxed);
        self.counts.driver_allocations.fetch_add(1, Relaxed);
        Ok(address)
    }

    /// Takes a hole from another queue of the same context. Memory of another context would die with it.
    fn borrow(&self, need: &Need) -> Result<Option<u64>> {
        for lane in self.all_lanes() {
            let taken = self.change(lane, |state| {
                let same_context = state.queue.context == need.queue.context;
                let address = same_context.then(|| state.arena.allocate_anywhere(need.size, need.owner))??;
                state.lent.insert(address);
                Some(address)
            });
            if let Some(address) = taken {
                // After the take, so that it covers whoever freed the block last.
                let waited = self.source.synchronize(&need.queue.context);
                return waited.map(|()| Some(address)).inspect_err(|_| _ = self.free_anywhere(address, need.owner));
            }
        }
        Ok(None)
    }

    fn tightest_limit(&self, queue: &Queue) -> Result<u64> {
        Ok(self.source.ceiling(&queue.context)?.min(self.limit.unwrap_or(u64::MAX)))
    }

    fn over_limit(&self, size: u64, queue: &Queue, limit: u64) -> Error {
        if self.limit == Some(limit) {
            OutOfMemory::new(size, Refusal::PoolLimit, limit, self.reserved()).into()
        } else {
            OutOfMemory::new(size, Refusal::Limit, limit.min(MAX_BLOCK), self.source.reserved(&queue.context)).into()
        }
    }
}
