//! Giving segments back to the source.

use super::Pool;
use crate::arena::SegmentSpec;
use crate::base::size::MIB;
use crate::base::{Context, Error, Queue, Result, StreamHandle};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;

/// A pool may keep this much unused for ever. It covers the garbage of a loop that runs now and then.
pub const IDLE_KEPT: u64 = 256 * MIB;

/// A segment is idle once it has stayed empty for this many intervals between calls of [`Pool::release_idle`].
pub const IDLE_CHECKS: u32 = 4;

impl Pool {
    /// Returns the empty segments that `wanted` picks, after any that another thread is returning.
    /// Carries on after a failure, and reports the first.
    pub(super) fn release_empties(&self, wanted: impl Fn(&Queue, &SegmentSpec) -> bool) -> Result<()> {
        let _releasing = self.releasing.lock();
        let mut taken = Vec::new();
        for lane in self.all_lanes() {
            let mut state = lane.state.lock();
            let queue = state.queue;
            taken.extend(
                state.arena.remove_empties(|spec| wanted(&queue, spec)).into_iter().map(|spec| (queue.context, spec)),
            );
        }
        self.growth.lock().initial.take_if(|initial| taken.iter().any(|(_, spec)| spec.address == *initial));
        self.release(taken)
    }

    fn release(&self, segments: Vec<(Context, SegmentSpec)>) -> Result<()> {
        let mut outcome = Ok(());
        for (context, spec) in segments {
            self.directory.remove(spec.address);
            outcome = outcome.and(self.source.release(spec.address, spec.size, &context));
            self.counts.reserved.fetch_sub(spec.size, Relaxed);
            self.counts.driver_frees.fetch_add(1, Relaxed);
        }
        outcome
    }

    /// Returns at least `bytes` of the empty segments, or all there are, in the order of `rank`. It passes
    /// over the initial segment and those without a rank. Gives the queue and size of each.
    fn release_ranked<Rank: Ord>(
        &self,
        mut bytes: u64,
        rank: impl Fn(&Queue, &SegmentSpec, u32) -> Option<Rank>,
    ) -> Vec<(Queue, u64)> {
        let (initial, mut ranked) = (self.growth.lock().initial, Vec::new());
        for lane in self.all_lanes() {
            let mut state = lane.state.lock();
            let empties = state.arena.empty_segments().into_iter().filter(|(spec, _)| Some(spec.address) != initial);
            ranked.extend(empties.filter_map(|(spec, checks)| {
                Some((rank(&state.queue, &spec, checks)?, spec.size, spec.address, state.queue))
            }));
        }
        ranked.sort_unstable_by(|a, b| (&a.0, a.2).cmp(&(&b.0, b.2)));
        let needed = ranked.into_iter().take_while(|&(_, size, ..)| {
            let more = bytes > 0;
            bytes = bytes.saturating_sub(size);
            more
        });
        let chosen: FxHashMap<u64, _> = needed.map(|(_, size, address, queue)| (address, (queue, size))).collect();
        if !chosen.is_empty() {
            // A failure is nobody's to report, and the source retries it later.
            _ = self.release_empties(|_, spec| chosen.contains_key(&spec.address));
        }
        chosen.into_values().collect()
    }

    /// For the overhead cap. The smallest go first, as a large segment can serve any later request.
    pub(super) fn release_surplus(&self, bytes: u64, spared: impl Fn(&Queue) -> bool) {
        for (queue, size) in self.release_ranked(bytes, |queue, spec, _| (!spared(queue)).then_some(spec.size)) {
            self.growth.lock().overhead_cap.note_release(queue, size);
        }
    }

    /// Call it at even intervals. Where more than [`IDLE_KEPT`] is unused, it returns idle segments,
    /// the largest first, until a quarter less than that is.
    pub fn release_idle(&self) {
        self.all_lanes().for_each(|lane| lane.state.lock().arena.age_empties());
        let unused = self.reserved().saturating_sub(self.used());
        let idle = |_: &Queue, spec: &SegmentSpec, checks| (checks > IDLE_CHECKS).then_some(Reverse(spec.size));
        if unused > IDLE_KEPT && !self.release_ranked(unused - IDLE_KEPT / 4 * 3, idle).is_empty() {
            self.growth.lock().overhead_cap = Default::default();
        }
    }

    pub(super) fn release_cached(&self, stream: Option<StreamHandle>) -> Result<()> {
        if stream.is_none() {
            self.growth.lock().overhead_cap = Default::default();
        }
        for lane in self.all_lanes() {
            let mut state = lane.state.lock();
            if state.queue.stream.is_selected_by(stream) {
                state.arena.trim_tails();
            }
        }
        self.release_empties(|queue, _| queue.stream.is_selected_by(stream))
    }

    /// Returns all memory and refuses further requests. With live blocks it fails and changes nothing.
    pub fn close(&self) -> Result<()> {
        self.check_process()?;
        let _releasing = self.releasing.lock();
        let growth = self.growth.lock();
        let mut states: Vec<_> = self.all_lanes().map(|lane| lane.state.lock()).collect();
        let blocks = states.iter().map(|state| state.arena.live_blocks()).sum();
        if blocks > 0 {
            return Err(Error::InUse { blocks, bytes: self.used() });
        }
        self.closed.store(true, Relaxed);
        let mut taken = Vec::new();
        for state in &mut states {
            let context = state.queue.context;
            taken.extend(state.arena.remove_empties(|_| true).into_iter().map(|spec| (context, spec)));
        }
        drop((states, growth));
        self.release(taken)
    }
}

impl Drop for Pool {
    /// Segments with live blocks stay mapped: their holders may still use them.
    fn drop(&mut self) {
        if self.check_process().is_ok() {
            _ = self.release_empties(|_, _| true);
        }
    }
}
