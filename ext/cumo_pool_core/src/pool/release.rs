//! Giving segments back to the source. [`Pool::release`] is the only way; its callers say which, and how much.

use super::{Growth, Pool};
use crate::arena::{Class, SegmentSpec};
use crate::base::size::MIB;
use crate::base::{Error, Queue, Result, StreamHandle};
use crate::driver::{Mark, Reach};
use rustc_hash::FxHashSet;
use std::sync::atomic::Ordering::Relaxed;

/// A pool may keep this much unused for ever. It covers the garbage of a loop that runs now and then.
pub const IDLE_KEPT: u64 = 256 * MIB;

/// A segment is idle once it has stayed empty for this many intervals between calls of [`Pool::age`].
pub const IDLE_CHECKS: u32 = 4;

/// What one step of releasing idle segments came to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    /// Nothing more can be done until segments have aged again.
    Done,
    /// Segments are left, behind work on the card.
    CardIsBusy,
    /// A segment was offered to the driver. There may be more.
    Offered,
}

/// An empty segment, as it was when its lane was looked at.
pub(super) struct Empty {
    pub queue: Queue,
    pub spec: SegmentSpec,
    idle_checks: u32,
}

impl Pool {
    pub(super) fn empties(&self) -> Vec<Empty> {
        let in_lane = |queue| move |(spec, idle_checks)| Empty { queue, spec, idle_checks };
        self.states().flat_map(|mut it| it.arena.empty_segments().into_iter().map(in_lane(it.queue))).collect()
    }

    /// Returns at least `bytes` of the empty segments that `may_go`, or all of those, after any that another thread
    /// is returning. Each is a driver call, so it takes the largest until the smallest that covers the rest will do.
    /// It carries on after a failure, and gives the segments and the first failure.
    pub(super) fn release(&self, mut bytes: u64, may_go: impl Fn(&Empty) -> bool) -> (Vec<Empty>, Result<()>) {
        let (_releasing, mut empties, mut chosen) = (self.releasing.lock(), self.empties(), Vec::new());
        empties.retain(may_go);
        empties.sort_unstable_by_key(|empty| (empty.spec.size, empty.spec.address));
        while bytes > 0 && !empties.is_empty() {
            let index = empties.partition_point(|empty| empty.spec.size < bytes).min(empties.len() - 1);
            bytes = bytes.saturating_sub(empties[index].spec.size);
            chosen.push(empties.remove(index));
        }
        let addresses: FxHashSet<u64> = chosen.iter().map(|empty| empty.spec.address).collect();
        let is_chosen = |spec: &SegmentSpec| addresses.contains(&spec.address);
        let taken: Vec<_> = self.states().flat_map(|mut state| state.arena.remove_empties(is_chosen)).collect();
        let mut outcome = Ok(());
        for spec in taken {
            outcome = outcome.and(self.source.release(spec.address));
            self.counts.reserved.fetch_sub(spec.size, Relaxed);
            self.counts.driver_frees.fetch_add(1, Relaxed);
        }
        (chosen, outcome)
    }

    /// Makes `bytes` of room under a limit, with the initial segment last. Says whether it released any. A failure
    /// is not the request's, and the source retries it later.
    pub(super) fn release_to_fit(&self, bytes: u64) -> bool {
        let released: u64 = self.release(bytes, |empty| !empty.spec.is_initial).0.iter().map(|it| it.spec.size).sum();
        (released < bytes && !self.release(bytes - released, |_| true).0.is_empty()) || released > 0
    }

    /// For the overhead cap, before `queue` grows in `class`. The request fits, so it must wait for no other stream.
    pub(super) fn release_surplus(&self, bytes: u64, queue: &Queue, class: Class) {
        // A program that only adds small blocks sees its own lane keep what it has.
        let both_large = |empty: &Empty| class == Class::Large && empty.spec.class == Class::Large;
        let may_go = |empty: &Empty| !empty.spec.is_initial && (empty.queue != *queue || both_large(empty));
        if bytes > 0 && self.empties().iter().any(may_go) && self.are_others_idle(queue) {
            for empty in self.release(bytes, may_go).0 {
                self.growth.lock().overhead_cap.note_release(empty.queue, empty.spec.size);
            }
        }
    }

    /// Call it at even intervals, and then [`Self::release_idle`] until that is done.
    pub fn age(&self) {
        self.states().for_each(|mut state| state.arena.age_empties());
    }

    /// Returns one idle segment, while over [`IDLE_KEPT`] is unused. It does so only once the card has finished
    /// the work that it had, so that the free will not sit behind that. Nothing covers non-blocking streams without
    /// breaking their captures, so the free can still wait for those, and for newer work.
    pub fn release_idle(&self) -> Progress {
        let excess = self.reserved().saturating_sub(self.used() + IDLE_KEPT);
        let is_idle = |empty: &Empty| !empty.spec.is_initial && empty.idle_checks > IDLE_CHECKS;
        let mut idle = self.empties();
        idle.retain(is_idle);
        let next = idle.iter().max_by_key(|empty| empty.spec.size.min(excess + 1));
        let holding = || self.states().find(|state| state.arena.holds_blocks()).map(|state| state.queue);
        let queue = next.map(|empty| empty.queue).or_else(holding).filter(|_| excess > 0);
        let mut growth = self.growth.lock();
        let earlier = growth.idle_mark.take();
        let Some(Queue { context, .. }) = queue else { return Progress::Done };
        growth.idle_mark = earlier.or_else(|| self.source.mark(&context, Reach::BlockingStreams));
        match growth.idle_mark.as_ref().map(Mark::has_passed) {
            Some(true) => growth.overhead_cap = Default::default(),
            Some(false) => return Progress::CardIsBusy,
            None => return Progress::Done,
        }
        drop(growth);
        let outcome = match next {
            Some(next) => self.release(1, |empty| empty.spec == next.spec && is_idle(empty)).1,
            None => self.wait_and_settle(&context).map(drop),
        };
        if matches!(outcome, Ok(()) | Err(Error::ContextDestroyed)) { Progress::Offered } else { Progress::Done }
    }

    /// Returns the empty segments of one stream or of all. Free blocks that remain no longer count as cut.
    pub(super) fn release_cached(&self, stream: Option<StreamHandle>) -> Result<()> {
        let is_chosen = |queue: &Queue| queue.stream.is_selected_by(stream);
        self.settle_all(is_chosen);
        if stream.is_none() {
            let mut growth = self.growth.lock();
            growth.demand.forget(false);
            *growth = Growth { demand: std::mem::take(&mut growth.demand), ..Growth::default() };
        }
        self.states().filter(|state| is_chosen(&state.queue)).for_each(|mut state| state.arena.uncut_free_blocks());
        self.release(u64::MAX, |empty| is_chosen(&empty.queue)).1
    }

    /// What a failed wait leaves unsettled stays cached.
    fn settle_all(&self, is_chosen: impl Fn(&Queue) -> bool) {
        let queues: Vec<_> = self.states().filter(|it| it.arena.holds_blocks()).map(|state| state.queue).collect();
        queues.into_iter().filter(is_chosen).for_each(|queue| _ = self.wait_and_settle(&queue.context));
    }

    /// Returns all memory and refuses further requests. With live blocks it fails and changes nothing.
    pub fn close(&self) -> Result<()> {
        self.check_process()?;
        let growth = self.growth.lock();
        let mut states: Vec<_> = self.states().collect();
        let blocks = states.iter().map(|state| state.arena.live_blocks()).sum();
        if blocks > 0 {
            return Err(Error::InUse { blocks, bytes: self.used() });
        }
        self.closed.store(true, Relaxed);
        for state in &mut states {
            // The warm path now finds nothing, and the release waits for all work.
            state.ended = Some(0);
            state.arena.settle(u64::MAX);
        }
        drop((states, growth));
        self.release_cached(None)
    }
}

impl Drop for Pool {
    /// Segments with live blocks stay mapped: their holders may still use them.
    fn drop(&mut self) {
        if self.check_process().is_ok() {
            self.states().for_each(|mut state| state.arena.settle(u64::MAX));
            _ = self.release(u64::MAX, |_| true);
        }
    }
}
