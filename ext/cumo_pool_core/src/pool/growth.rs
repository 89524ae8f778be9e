//! The slow path: finding a queue's lane, growing it, and what each effort of the retry ladder adds.

use super::lane::LaneState;
use super::overhead::OverheadCap;
use super::{Lane, Pool, policy};
use crate::allocator::{Effort, Request};
use crate::arena::{Arena, Class, Leeway, SegmentSpec};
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
    /// Collections did not make room for the latest request, and a hole did. The next need not collect for one.
    pub is_scavenging: bool,
}

/// One request on its way through the slow path.
struct Need<'a> {
    queue: &'a Queue,
    size: u64,
    class: Class,
    owner: Owner,
    effort: Effort,
    young: u64,
}

/// Gives the details of a refusal, and returns any other outcome.
macro_rules! refusal_or_return {
    ($outcome:expr) => {
        match $outcome {
            Err(Error::OutOfMemory(refusal)) => refusal,
            done => return done,
        }
    };
}

impl Pool {
    #[cold]
    pub(super) fn allocate_slowly(&self, queue: &Queue, request: Request) -> Result<u64> {
        let Request { size: requested, owner, effort, young, .. } = request;
        self.check_open()?;
        if requested == 0 {
            return Ok(0);
        }
        effort.allows(Effort::Grow)?;
        let need = Need { queue, size: size::round(requested), class: self.class_of(&request), owner, effort, young };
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
        let by_the_rules = |arena: &mut Arena| arena.allocate_thoroughly(need.size, need.class, need.owner);
        let anywhere = |arena: &mut Arena| arena.allocate_anywhere(need.size, need.owner);
        let leeway = self.share_out_leeway(need)?;
        if let Some(address) = self.reuse(need, by_the_rules)? {
            return Ok(address);
        }
        if need.effort == Effort::Headroom {
            self.source.yield_headroom(need.size, &need.queue.context);
        }
        let ceiling = self.under_own_limit(self.source.ceiling(&need.queue.context)?);
        if need.size > ceiling.min(MAX_BLOCK) {
            // Nothing can help, so the cache stays as it is.
            return Err(self.over_limit(need.size, need.queue, ceiling));
        }
        let planned = self.plan(need, leeway);
        self.make_way(need, planned);
        let mut refusal = refusal_or_return!(self.grow(need, planned));
        need.effort.allows(Effort::Reclaim)?;
        // More than one round is needed only if another thread takes the room, or the driver refuses it.
        while let Some((segment, released)) = self.make_room(need, planned, &refusal)? {
            refusal = refusal_or_return!(self.grow(need, segment));
            if !released {
                break;
            }
        }
        if let Some(address) = self.borrow(need, by_the_rules)? {
            return Ok(address);
        }
        if std::mem::take(&mut self.growth.lock().is_scavenging) || need.effort >= Effort::Scavenge {
            // A block in the wrong place is slower, or pins a segment, but is not wrong.
            if let Some(address) =
                self.reuse(need, anywhere)?.map_or_else(|| self.borrow(need, anywhere), |it| Ok(Some(it)))?
            {
                self.growth.lock().is_scavenging = true;
                return Ok(address);
            }
        }
        if need.effort >= Effort::Scavenge {
            // Too few to make room, but the headroom may add the rest. The source retries a failed release.
            _ = self.release_empties(|_, _| true);
            refusal = refusal_or_return!(self.grow(need, need.size));
        }
        Err(Error::OutOfMemory(refusal))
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

    /// Works out how loosely large blocks may be placed now, and gives the leeway of the request's lane. The risk
    /// that the limit still allows is divided among the lanes by their bytes, as if that one had a segment more.
    fn share_out_leeway(&self, need: &Need) -> Result<Leeway> {
        let limit = self.under_own_limit(self.source.limit(&need.queue.context)?);
        if need.class != Class::Large {
            return Ok(policy::leeway(limit, 0, 0));
        }
        let weight = |state: &LaneState| u128::from(state.arena.reserved_for(Class::Large));
        let (mut risk, mut weights) = (0, u128::from(need.size));
        for state in self.all_lanes().map(|lane| lane.state.lock()) {
            (risk, weights) = (risk + state.arena.risk(), weights + weight(&state));
        }
        let all = policy::leeway(limit, self.used().saturating_sub(need.young).saturating_add(need.size), risk);
        let mut own = all;
        for mut state in self.all_lanes().map(|lane| lane.state.lock()).filter(|state| state.queue != *need.queue) {
            let risk = own.risk.min((u128::from(all.risk) * weight(&state) / weights) as u64);
            state.arena.set_leeway(Leeway { risk, ..all });
            own.risk -= risk;
        }
        self.own_lane(need.queue).inspect(|lane| lane.state.lock().arena.set_leeway(own));
        Ok(own)
    }

    /// The size of the segment to buy.
    fn plan(&self, need: &Need, leeway: Leeway) -> u64 {
        let (held, is_rising) = self.own_lane(need.queue).map_or((0, false), |lane| {
            let arena = &mut lane.state.lock().arena;
            let outgrown = |(spec, _): &(SegmentSpec, _)| policy::has_outgrown(need.size, spec.size);
            (arena.reserved_for(need.class), need.class == Class::Large && arena.empty_segments().iter().any(outgrown))
        });
        policy::segment_size(need.size, held, is_rising, leeway)
    }

    /// After a refusal, releases the empty segments that the planned one needs, or else the barest one. Gives its
    /// size, and whether any was released. If all of them would be too few, it releases none.
    fn make_room(&self, need: &Need, planned: u64, refusal: &OutOfMemory) -> Result<Option<(u64, bool)>> {
        let context = &need.queue.context;
        let room = (self.source.limit(context)?.saturating_sub(self.source.reserved(context)))
            .min(self.limit.map_or(u64::MAX, |limit| limit.saturating_sub(self.reserved())))
            .min(if let Refusal::Taken { free } = refusal.refusal { free } else { u64::MAX });
        if room >= refusal.requested {
            // The driver refused what should fit, so the room is not known.
            return Ok(Some((need.size, self.release_to_fit(planned))));
        }
        let segment = policy::segment_within(room + self.empty_bytes(), need.size, planned);
        Ok(segment.map(|segment| (segment, self.release_to_fit(segment.saturating_sub(room)))))
    }

    /// Releases what should not stay beside a new segment of this size.
    fn make_way(&self, need: &Need, segment: u64) {
        let stream = need.queue.stream;
        // A handle that comes back with a new id shows that its last stream was destroyed.
        if self.own_lane(need.queue).is_none() && !stream.is_null() && stream != StreamHandle::PER_THREAD {
            _ = self.release_empties(|old, _| old.stream == stream);
        }
        let is_own = |queue: &Queue| queue == need.queue;
        // Any small block can use any of the lane's shared segments, so those never pile up, and are kept.
        let kept = self.own_lane(need.queue).filter(|_| need.class == Class::Large).map_or(0, |lane| {
            let empties = lane.state.lock().arena.empty_segments();
            empties.iter().filter(|(spec, _)| spec.class != Class::Large).map(|(spec, _)| spec.size).sum()
        });
        let (used, reserved) = (self.used() + need.size, self.reserved().saturating_sub(kept));
        let surplus =
            self.growth.lock().overhead_cap.surplus(need.queue, segment, used, reserved, self.lanes.count() as u64);
        if surplus > 0 {
            // A program that only adds small blocks sees its own lane keep what it has.
            let both_large = |spec: &SegmentSpec| need.class == Class::Large && spec.class == Class::Large;
            self.release_surplus(surplus, |queue, spec| !is_own(queue) || both_large(spec));
        }
    }

    /// The lane of `queue`: its own, one without segments, or a new one. Needs the growth lock.
    fn lane_for(&self, queue: &Queue) -> usize {
        self.directory.find_queue(queue).unwrap_or_else(|| {
            let vacant = self.lanes.iter().find_map(|(index, lane)| {
                let mut state = Some(lane.state.lock()).filter(|state| state.arena.counters().reserved == 0)?;
                state.needs_wait = false;
                state.arena.set_leeway(Leeway::default());
                Some((index, Some(std::mem::replace(&mut state.queue, *queue))))
            });
            let (index, previous) = vacant.unwrap_or_else(|| (self.lanes.push(Lane::new(*queue)), None));
            self.directory.assign(index, queue, previous);
            index
        })
    }

    fn grow(&self, need: &Need, size: u64) -> Result<u64> {
        let _growth = self.growth.lock();
        self.check_open()?;
        let index = self.lane_for(need.queue);
        let lane = &self.lanes[index];
        // Another thread may have grown the lane while this one waited for the lock.
        if let Some(address) = self.change(lane, |state| state.allocate(need.queue, need.size, need.class, need.owner))
        {
            return Ok(address);
        }
        let address = self.acquire(need.queue, index, size, need.class)?;
        let is_shared = policy::is_shared(need.size);
        let spec = SegmentSpec {
            address,
            size,
            class: need.class,
            smallest_request: policy::smallest_request(size, need.size),
            is_shared,
        };
        self.change(lane, |state| Some(state.arena.add_and_allocate(spec, need.size, need.owner)));
        Ok(address)
    }

    /// Buys the initial segment.
    pub(super) fn reserve(&self, size: u64) -> Result<()> {
        let mut growth = self.growth.lock();
        let queue = self.source.queue(StreamHandle::NULL)?;
        if size > MAX_BLOCK {
            return Err(self.over_limit(size, &queue, self.under_own_limit(self.source.ceiling(&queue.context)?)));
        }
        let (lane, class) = (self.lane_for(&queue), Class::Large);
        let address = self.acquire(&queue, lane, size, class)?;
        self.lanes[lane].state.lock().arena.add_empty(SegmentSpec {
            address,
            size,
            class,
            smallest_request: 0,
            is_shared: true,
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
    fn borrow(&self, need: &Need, take: impl Fn(&mut Arena) -> Option<u64>) -> Result<Option<u64>> {
        for lane in self.all_lanes() {
            let taken = self.change(lane, |state| {
                let may_lend = state.queue.context == need.queue.context;
                let address = may_lend.then(|| take(&mut state.arena))??;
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

    fn under_own_limit(&self, limit: u64) -> u64 {
        limit.min(self.limit.unwrap_or(u64::MAX))
    }

    fn over_limit(&self, size: u64, queue: &Queue, limit: u64) -> Error {
        if self.limit == Some(limit) {
            OutOfMemory::new(size, Refusal::PoolLimit, limit, self.reserved()).into()
        } else {
            OutOfMemory::new(size, Refusal::Limit, limit.min(MAX_BLOCK), self.source.reserved(&queue.context)).into()
        }
    }
}
