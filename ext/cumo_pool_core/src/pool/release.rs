//! Giving segments back to the source.

use super::Pool;
use super::growth::Growth;
use crate::arena::SegmentSpec;
use crate::base::{Context, Error, Queue, Result, StreamHandle};
use std::sync::atomic::Ordering::Relaxed;

impl Pool {
    /// Returns the empty segments that `wanted` picks. Carries on after a failure, and
    /// reports the first.
    pub(super) fn release_empties(
        &self,
        growth: &mut Growth,
        wanted: impl Fn(&Queue, &SegmentSpec) -> bool,
    ) -> Result<()> {
        let spans = self.take_empties(wanted);
        growth.initial.take_if(|initial| spans.iter().any(|(_, span)| span.address == *initial));
        self.release(spans)
    }

    fn take_empties(&self, wanted: impl Fn(&Queue, &SegmentSpec) -> bool) -> Vec<(Context, SegmentSpec)> {
        let mut spans = Vec::new();
        for lane in self.all_lanes() {
            let mut state = lane.state.lock();
            let queue = state.queue;
            spans.extend(
                state.arena.remove_empties(|span| wanted(&queue, span)).into_iter().map(|span| (queue.context, span)),
            );
        }
        spans
    }

    fn release(&self, spans: Vec<(Context, SegmentSpec)>) -> Result<()> {
        let mut outcome = Ok(());
        for (context, span) in spans {
            self.directory.remove(span.address);
            self.counts.reserved.fetch_sub(span.size, Relaxed);
            self.counts.driver_frees.fetch_add(1, Relaxed);
            outcome = outcome.and(self.source.release(span.address, span.size, &context));
        }
        outcome
    }

    /// A handle that comes back with a new id shows that its last stream was destroyed.
    pub(super) fn release_predecessors(&self, queue: &Queue) {
        if !queue.stream.is_null() && queue.stream != StreamHandle::PER_THREAD {
            _ = self.release(self.take_empties(|old, _| old.stream == queue.stream));
        }
    }

    pub(super) fn release_cached(&self, stream: Option<StreamHandle>) -> Result<()> {
        let chosen = |queue: &Queue| queue.stream.is_selected_by(stream);
        let mut growth = self.growth.lock();
        if stream.is_none() {
            growth.overhead_cap = Default::default();
        }
        for lane in self.all_lanes() {
            let mut state = lane.state.lock();
            if chosen(&state.queue) {
                state.arena.trim_tails();
            }
        }
        self.release_empties(&mut growth, |queue, _| chosen(queue))
    }

    /// Returns all memory and refuses further requests. With live blocks it fails and
    /// changes nothing.
    pub fn close(&self) -> Result<()> {
        self.check_process()?;
        let _growth = self.growth.lock();
        let mut states: Vec<_> = self.all_lanes().map(|lane| lane.state.lock()).collect();
        let blocks = states.iter().map(|state| state.arena.live_blocks()).sum();
        if blocks > 0 {
            return Err(Error::InUse { blocks, bytes: self.used() });
        }
        self.closed.store(true, Relaxed);
        let mut spans = Vec::new();
        for state in &mut states {
            let context = state.queue.context;
            spans.extend(state.arena.remove_empties(|_| true).into_iter().map(|span| (context, span)));
        }
        drop(states);
        self.release(spans)
    }
}

impl Drop for Pool {
    /// Segments with live blocks stay mapped: their holders may still use them.
    fn drop(&mut self) {
        if self.check_process().is_ok() {
            _ = self.release(self.take_empties(|_, _| true));
        }
    }
}
