//! Giving segments back to the source.

use super::Pool;
use crate::arena::SegmentSpec;
use crate::base::size::MIB;
use crate::base::{Context, Error, Queue, Result, StreamHandle};
use rustc_hash::FxHashSet;
use std::sync::atomic::Ordering::Relaxed;

/// A pool may keep this much unused for ever. It covers the garbage of a loop that runs now and then.
pub const IDLE_KEPT: u64 = 256 * MIB;

/// A segment is idle once it has stayed empty for this many intervals between calls of [`Pool::release_idle`].
pub const IDLE_CHECKS: u32 = 4;

/// An empty segment, as it was when its lane was looked at.
struct Empty {
    queue: Queue,
    spec: SegmentSpec,
    idle_checks: u32,
    is_initial: bool,
}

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

    fn empties(&self) -> Vec<Empty> {
        let (initial, mut empties) = (self.growth.lock().initial, Vec::new());
        for mut state in self.all_lanes().map(|lane| lane.state.lock()) {
            let queue = state.queue;
            empties.extend(state.arena.empty_segments().into_iter().map(|(spec, idle_checks)| Empty {
                queue,
                spec,
                idle_checks,
                is_initial: Some(spec.address) == initial,
            }));
        }
        empties
    }

    pub(super) fn empty_bytes(&self) -> u64 {
        self.empties().iter().map(|empty| empty.spec.size).sum()
    }

    /// Returns at least `bytes` of the empty segments that are `eligible`, or all of those, and gives them. Each
    /// is a driver call, so it takes the largest until the smallest that covers the rest will do.
    fn release_some(&self, mut bytes: u64, eligible: impl Fn(&Empty) -> bool) -> Vec<Empty> {
        let (mut empties, mut chosen) = (self.empties(), Vec::new());
        empties.retain(eligible);
        empties.sort_unstable_by_key(|empty| (empty.spec.size, empty.spec.address));
        while bytes > 0 && !empties.is_empty() {
            let index = empties.partition_point(|empty| empty.spec.size < bytes).min(empties.len() - 1);
            bytes = bytes.saturating_sub(empties[index].spec.size);
            chosen.push(empties.remove(index));
        }
        if !chosen.is_empty() {
            let addresses: FxHashSet<u64> = chosen.iter().map(|empty| empty.spec.address).collect();
            // A failure is nobody's to report, and the source retries it later.
            _ = self.release_empties(|_, spec| addresses.contains(&spec.address));
        }
        chosen
    }

    /// Makes `bytes` of room under a limit, with the initial segment last. Says whether it released any.
    pub(super) fn release_to_fit(&self, bytes: u64) -> bool {
        let released: u64 = self.release_some(bytes, |empty| !empty.is_initial).iter().map(|it| it.spec.size).sum();
        (released < bytes && !self.release_some(bytes - released, |_| true).is_empty()) || released > 0
    }

    /// For the overhead cap.
    pub(super) fn release_surplus(&self, bytes: u64, may_go: impl Fn(&Queue, &SegmentSpec) -> bool) {
        for empty in self.release_some(bytes, |empty| !empty.is_initial && may_go(&empty.queue, &empty.spec)) {
            self.growth.lock().overhead_cap.note_release(empty.queue, empty.spec.size);
        }
    }

    /// Call it at even intervals. It returns idle segments until no more than [`IDLE_KEPT`] is unused.
    pub fn release_idle(&self) {
        self.all_lanes().for_each(|lane| lane.state.lock().arena.age_empties());
        let excess = self.reserved().saturating_sub(self.used() + IDLE_KEPT);
        if !self.release_some(excess, |empty| !empty.is_initial && empty.idle_checks > IDLE_CHECKS).is_empty() {
            self.growth.lock().overhead_cap = Default::default();
        }
    }

    pub(super) fn release_cached(&self, stream: Option<StreamHandle>) -> Result<()> {
        if stream.is_none() {
            let mut growth = self.growth.lock();
            (growth.overhead_cap, growth.is_scavenging) = Default::default();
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
