//! One attempt at a request that the warm path missed: reuse, growth, and what each further effort adds.

use super::overhead::OverheadCap;
use super::policy::{self, Demand};
use super::{LaneState, Pool};
use crate::allocator::{Effort, Request};
use crate::arena::{Arena, Class, Leeway, Risk, SegmentSpec};
use crate::base::size::{self, MAX_BLOCK};
use crate::base::{Error, OutOfMemory, Owner, Queue, Refusal, Result, StreamHandle};
use crate::driver::Mark;
use crate::source::Placement;
use rustc_hash::FxHashMap;
use std::sync::atomic::Ordering::Relaxed;

/// What a pool has learnt since it was last emptied. Its lock also serialises changes to which queue has which lane,
/// and additions of segments. It is never held while waiting for the card.
#[derive(Default)]
pub struct Growth {
    pub overhead_cap: OverheadCap,
    pub demand: Demand,
    /// Collections did not make room for the latest request, and a hole did. The next need not collect for one.
    pub is_scavenging: bool,
    pub has_ended: bool,
    /// A new stream has come after one that ended.
    pub has_successors: bool,
    /// The highest id of a stream, and how often it has risen.
    pub newest_stream: u64,
    pub streams: u64,
    /// By lane, a mark and the arena's stamp when it was made.
    pub marks: FxHashMap<usize, (Mark, u64)>,
    /// What the release of idle segments waits for.
    pub idle_mark: Option<Mark>,
}

/// One request, as the pool sees it.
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
                if effort == Effort::Headroom {
                    self.growth.lock().demand.forget(true);
                    self.states().for_each(|mut state| state.arena.set_leeway(Leeway::default()));
                }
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
        let context = &need.queue.context;
        if need.effort == Effort::Headroom {
            self.source.yield_headroom(need.size, context);
        }
        let limit = self.under_own_limit(self.source.limit(context)?);
        self.end_predecessor(need.queue);
        let mut growth = self.growth.lock();
        self.check_open()?;
        self.settle(&mut growth);
        let lane = self.lane_for(&mut growth, need.queue);
        let leeway = self.share_out_leeway(&mut growth, need, lane, limit);
        if let Some(address) = self.reuse(need, lane) {
            return Ok(address);
        }
        // Nothing can help such a request, so the cache stays as it is.
        self.check_ceiling(need.size, need.queue)?;
        let planned = self.plan(need, lane, leeway, limit);
        let surplus = self.surplus(&mut growth, need, lane, planned);
        drop(growth);

        self.release_surplus(surplus, need.queue, need.class);
        let mut refusal = refusal_or_return!(self.grow(need, planned));

        // From here on the limit has refused, and the request may wait for the card.
        need.effort.allows(Effort::Reclaim)?;
        if self.wait_and_settle(context)? {
            refusal = refusal_or_return!(self.grow(need, planned));
        }
        // More than one round is needed only if another thread takes the room, or the driver refuses it.
        while let Some((segment, released)) = self.make_room(need, planned, &refusal)? {
            refusal = refusal_or_return!(self.grow(need, segment));
            if !released {
                break;
            }
        }
        if let Some(address) =
            self.take_hole(need, |arena| arena.allocate_thoroughly(need.size, need.class, need.owner))?
        {
            return Ok(address);
        }
        // A block in the wrong place is slower, or pins a segment, but is not wrong.
        if (std::mem::take(&mut self.growth.lock().is_scavenging) || need.effort >= Effort::Scavenge)
            && let Some(address) = self.take_hole(need, |arena| arena.allocate_anywhere(need.size, need.owner))?
        {
            self.growth.lock().is_scavenging = true;
            return Ok(address);
        }
        if need.effort < Effort::Scavenge {
            return Err(Error::OutOfMemory(refusal));
        }
        // Too few to make room, but the headroom may add the rest. The source retries a failed release.
        _ = self.release(u64::MAX, |_| true);
        self.grow(need, need.size)
    }

    /// Takes a block that the lane has, or else moves an ended stream's empty segment there. Needs the growth lock.
    fn reuse(&self, need: &Need, lane: usize) -> Option<u64> {
        let own = self.lanes.get(lane).filter(|_| need.size <= MAX_BLOCK)?;
        let take = || self.change(own, |state| state.arena.allocate_thoroughly(need.size, need.class, need.owner));
        take().or_else(|| {
            let suits = |it: &SegmentSpec| it.class == need.class && it.size >= need.size;
            let mut spare = self.states().filter(|state| state.is_spare() && state.queue.context == need.queue.context);
            let spec = spare.find_map(|mut state| {
                let empties = state.arena.empty_segments().into_iter().map(|(spec, _)| spec);
                let best = empties.filter(suits).min_by_key(|spec| spec.size)?;
                state.arena.remove_empties(|spec| *spec == best).pop()
            })?;
            self.source.segments().assign(spec.address, lane);
            own.state.lock().arena.add_empty(spec);
            take()
        })
    }

    /// Works out how loosely large blocks may be placed now, and gives the leeway of the request's lane. The risk
    /// that is still allowed is divided among the lanes by their bytes, as if that one had a segment more.
    fn share_out_leeway(&self, growth: &mut Growth, need: &Need, lane: usize, limit: u64) -> Leeway {
        if need.class != Class::Large || need.size > limit {
            return Leeway::default();
        }
        let weight = |it: &LaneState| if it.ended.is_some() { 0 } else { it.arena.reserved_for(Class::Large).into() };
        let (mut risk, mut weights) = (Risk::default(), u128::from(need.size));
        for state in self.states() {
            (risk, weights) = (risk.plus(state.arena.risk()), weights + weight(&state));
        }
        let all = growth.demand.leeway(limit, self.used() + need.size, need.young, risk);
        let mut own = all;
        for mut state in self.states().filter(|state| state.queue != *need.queue) {
            let risk =
                own.risk.combine(all.risk, |left, all| left.min((u128::from(all) * weight(&state) / weights) as u64));
            state.arena.set_leeway(Leeway { risk, ..all });
            own.risk = own.risk.less(risk);
        }
        self.lanes[lane].state.lock().arena.set_leeway(own);
        own
    }

    /// The size of the segment to buy.
    fn plan(&self, need: &Need, lane: usize, leeway: Leeway, limit: u64) -> u64 {
        let arena = &mut self.lanes[lane].state.lock().arena;
        let held = arena.reserved_for(need.class);
        if policy::is_shared(need.size) {
            return policy::shared_segment_size(need.size, held, need.queue.stream.is_null(), limit);
        }
        let is_rising = arena.empty_segments().iter().any(|(spec, _)| policy::has_outgrown(need.size, spec.size));
        policy::segment_size(need.size, held, is_rising, leeway)
    }

    /// The bytes of empty segments that should not stay beside a new one of this size.
    fn surplus(&self, growth: &mut Growth, need: &Need, lane: usize, segment: u64) -> u64 {
        // Any small block can use any of the lane's shared segments, so those never pile up, and are kept.
        let empties = (need.class == Class::Large).then(|| self.lanes[lane].state.lock().arena.empty_segments());
        let kept = empties.iter().flatten().filter(|(spec, _)| spec.class != Class::Large).map(|(it, _)| it.size).sum();
        let (used, reserved) = (self.used() + need.size, self.reserved().saturating_sub(kept));
        growth.overhead_cap.surplus(need.queue, segment, used, reserved, self.lanes.count() as u64)
    }

    /// After a refusal, releases the empty segments that the planned one needs, or else the barest one. Gives its
    /// size, and whether any was released. If all of them would be too few, it releases none.
    fn make_room(&self, need: &Need, planned: u64, refusal: &OutOfMemory) -> Result<Option<(u64, bool)>> {
        // What another thread is returning counts as room.
        let (releasing, context) = (self.releasing.lock(), &need.queue.context);
        let room = (self.source.limit(context)?.saturating_sub(self.source.reserved(context)))
            .min(self.limit.map_or(u64::MAX, |limit| limit.saturating_sub(self.reserved())))
            .min(if let Refusal::Taken { free } = refusal.refusal { free } else { u64::MAX });
        let empty: u64 = self.empties().iter().map(|empty| empty.spec.size).sum();
        drop(releasing);
        if room >= refusal.requested {
            // The driver refused what should fit, so the room is not known.
            return Ok(Some((need.size, self.release_to_fit(planned))));
        }
        let segment = policy::segment_within(room + empty, need.size, planned);
        Ok(segment.map(|segment| (segment, self.release_to_fit(segment.saturating_sub(room)))))
    }

    fn grow(&self, need: &Need, size: u64) -> Result<u64> {
        let mut growth = self.growth.lock();
        self.check_open()?;
        let index = self.lane_for(&mut growth, need.queue);
        let lane = &self.lanes[index];
        // Another thread may have grown the lane, or freed a block, since this one looked.
        if let Some(address) = self.change(lane, |state| state.allocate(need.queue, need.size, need.class, need.owner))
        {
            return Ok(address);
        }
        let spec = SegmentSpec {
            is_shared: policy::is_shared(need.size),
            ..self.acquire(need.queue, index, size, need.class)?
        };
        growth.demand.note_purchase(size);
        self.change(lane, |state| Some(state.arena.add_and_allocate(spec, need.size, need.owner)));
        Ok(spec.address)
    }

    /// Buys the initial segment.
    pub(super) fn reserve(&self, size: u64) -> Result<()> {
        let queue = self.source.queue(StreamHandle::NULL)?;
        self.check_ceiling(size, &queue)?;
        let lane = self.lane_for(&mut self.growth.lock(), &queue);
        let spec = SegmentSpec { is_initial: true, ..self.acquire(&queue, lane, size, Class::Large)? };
        self.lanes[lane].state.lock().arena.add_empty(spec);
        Ok(())
    }

    /// Gives a segment that takes blocks of any size.
    fn acquire(&self, queue: &Queue, lane: usize, size: u64, class: Class) -> Result<SegmentSpec> {
        let reserved = self.reserved();
        if let Some(limit) = self.limit.filter(|&limit| size > limit - reserved) {
            return Err(OutOfMemory::new(size, Refusal::PoolLimit, limit, reserved).into());
        }
        let placement = if class == Class::HostKept { Placement::Host } else { Placement::Card };
        let address = self.source.acquire(size, queue, placement)?;
        self.source.segments().assign(address, lane);
        self.counts.peak_reserved.fetch_max(self.counts.reserved.fetch_add(size, Relaxed) + size, Relaxed);
        self.counts.driver_allocations.fetch_add(1, Relaxed);
        Ok(SegmentSpec { address, size, class, is_shared: true, is_initial: false })
    }

    /// Takes a hole from the queue's own lane, or else borrows one in the same context. Memory of another context
    /// would die with it.
    fn take_hole(&self, need: &Need, take: impl Fn(&mut Arena) -> Option<u64>) -> Result<Option<u64>> {
        let own = self.directory.find_queue(need.queue).map(|lane| &self.lanes[lane]);
        let taken = own.into_iter().chain(self.all_lanes()).find_map(|lane| {
            self.change(lane, |state| {
                let address = (state.queue.context == need.queue.context && !self.is_closed())
                    .then(|| take(&mut state.arena))??;
                let is_lent = state.queue != *need.queue || state.ended.is_some();
                is_lent.then(|| state.arena.lend(address));
                Some((address, is_lent))
            })
        });
        if let Some((address, true)) = taken {
            // After the take, so that it covers whoever freed the block last.
            self.source
                .synchronize(&need.queue.context)
                .inspect_err(|_| _ = self.free_anywhere(address, need.owner))?;
        }
        Ok(taken.map(|(address, _)| address))
    }

    fn under_own_limit(&self, limit: u64) -> u64 {
        limit.min(self.limit.unwrap_or(u64::MAX))
    }

    /// Refuses a size that can never fit, whatever others give up.
    fn check_ceiling(&self, size: u64, queue: &Queue) -> Result<()> {
        let budget = self.source.budget(&queue.context);
        match self.under_own_limit(budget.ceiling(|| self.source.measure(&queue.context))?).min(MAX_BLOCK) {
            ceiling if size <= ceiling => Ok(()),
            own if self.limit == Some(own) => {
                Err(OutOfMemory::new(size, Refusal::PoolLimit, own, self.reserved()).into())
            }
            ceiling => Err(OutOfMemory::new(size, Refusal::Limit, ceiling, budget.reserved()).into()),
        }
    }
}
