//! Streams that come and go, and handing their memory on without a wait.
//!
//! A stream that has ended may have left kernels running, and its handle may be dead. So the pool marks the work of
//! the whole context, and hands the lane on once that mark has passed. The lane's live blocks may be in use anywhere
//! by then, so each waits for a later mark when it is freed. A hole that is lent to another stream does the same.

use super::growth::Growth;
use super::{Lane, LaneState, Pool};
use crate::arena::Leeway;
use crate::base::{Context, Error, Queue, Result, StreamHandle};
use crate::driver::Reach;

/// After this many streams, a new one takes over the lane of an unused one before it opens another.
const FEW_STREAMS: u64 = 4;

impl Pool {
    /// For a stream that has ended, or is about to. It may go on after all, and then gets its lane back. Its empty
    /// segments go back to the driver, unless that would wait for another stream or more streams are likely to come.
    pub fn end_stream(&self, is_ending: impl Fn(&Queue) -> bool, is_idle: bool) -> Result<()> {
        self.check_process()?;
        let Some(queue) = self.end_lanes(&is_ending, is_idle) else { return Ok(()) };
        // A mark that has passed already shows that the whole context is idle.
        let is_all_idle = !is_idle && self.states().any(|state| state.queue == queue && state.is_spare());
        if self.growth.lock().has_successors || !(is_all_idle || self.are_others_idle(&queue)) {
            return Ok(());
        }
        self.release(u64::MAX, |empty| is_ending(&empty.queue)).1
    }

    /// Gives one of the queues whose lanes it ended.
    pub(super) fn end_lanes(&self, is_ending: impl Fn(&Queue) -> bool, is_idle: bool) -> Option<Queue> {
        let (mut growth, mut last) = (self.growth.lock(), None);
        for (index, lane) in self.lanes.iter() {
            let mut state = lane.state.lock();
            if state.ended.is_none() && is_ending(&state.queue) {
                state.ended = Some(state.arena.lend_all(is_idle));
                state.arena.uncut_free_blocks();
                growth.has_ended = true;
                last = Some((index, state.queue));
            }
        }
        let (index, queue) = last?;
        self.settle(&mut growth);
        let is_waiting = !growth.marks.contains_key(&index) && !self.lanes[index].state.lock().is_spare();
        drop(growth);
        if is_waiting {
            // A driver before CUDA 12.5 cannot mark a context. After a failure the lane stays out of use.
            _ = self.wait_and_settle(&queue.context);
        }
        Some(queue)
    }

    /// A handle that comes back with a new id shows that its last stream was destroyed.
    pub(super) fn end_predecessor(&self, queue: &Queue) {
        let Queue { stream, context, id } = *queue;
        if !stream.is_null() && stream != StreamHandle::PER_THREAD && self.directory.find_queue(queue).is_none() {
            self.end_lanes(|old| old.stream == stream && old.context == context && old.id != id, false);
        }
    }

    /// Frees for use what has passed its mark, and marks what has none. It never waits.
    pub(super) fn settle(&self, growth: &mut Growth) {
        for (index, lane) in self.lanes.iter() {
            loop {
                if let Some((mark, stamp)) = growth.marks.get(&index) {
                    if !mark.has_passed() {
                        break;
                    }
                    lane.state.lock().arena.settle(*stamp);
                    growth.marks.remove(&index);
                }
                let Some((context, stamp)) = unsettled(lane) else { break };
                let Some(mark) = self.source.mark(&context, Reach::Context) else { break };
                growth.marks.insert(index, (mark, stamp));
            }
        }
    }

    /// Waits for the context, if anything in it waits for a mark. Says whether anything did.
    pub(super) fn wait_and_settle(&self, context: &Context) -> Result<bool> {
        let stamp = |lane| unsettled(lane).filter(|(its, _)| its == context).map(|(_, stamp)| (lane, stamp));
        let stamps: Vec<_> = self.all_lanes().filter_map(stamp).collect();
        if stamps.is_empty() {
            return Ok(false);
        }
        match self.source.synchronize(context) {
            Ok(()) | Err(Error::ContextDestroyed) => {}
            Err(error) => return Err(error),
        }
        stamps.into_iter().for_each(|(lane, stamp)| lane.state.lock().arena.settle(stamp));
        Ok(true)
    }

    /// Whether a release, which waits for the whole context, is known to wait for no stream of the pool but `own`.
    pub(super) fn are_others_idle(&self, own: &Queue) -> bool {
        let others = self.states().filter(|state| state.arena.counters().reserved > 0 && !state.is_spare());
        let others: Vec<_> = others.map(|state| state.queue).collect();
        others.iter().all(|queue| queue == own || self.source.is_idle(queue))
    }

    /// The lane of `queue`: its own, a spare one, one without segments, or a new one.
    pub(super) fn lane_for(&self, growth: &mut Growth, queue: &Queue) -> usize {
        if let Some(index) = self.directory.find_queue(queue) {
            self.lanes[index].state.lock().ended = None;
            return index;
        }
        growth.has_successors |= growth.has_ended;
        // Streams that take turns would end each other's lanes for ever, so only one never seen before may.
        let is_new = queue.id > growth.newest_stream;
        (growth.newest_stream, growth.streams) =
            (growth.newest_stream.max(queue.id), growth.streams + u64::from(is_new));
        let is_spare = |state: &LaneState| state.queue.context == queue.context && state.is_spare();
        if is_new && growth.streams > FEW_STREAMS && !self.states().any(|state| is_spare(&state)) {
            self.all_lanes().find_map(|lane| self.end_if_unused(lane, &queue.context));
            self.settle(growth);
        }
        let taken =
            self.take_lane(queue, is_spare).or_else(|| self.take_lane(queue, |it| it.arena.counters().reserved == 0));
        let index = taken.unwrap_or_else(|| self.lanes.push(Lane::new(*queue)));
        self.directory.lanes.lock().insert(*queue, index);
        index
    }

    fn take_lane(&self, queue: &Queue, is_wanted: impl Fn(&LaneState) -> bool) -> Option<usize> {
        let mut states = self.lanes.iter().map(|(index, lane)| (index, lane.state.lock()));
        let (index, mut state) = states.find(|(_, state)| is_wanted(state))?;
        self.directory.lanes.lock().remove(&state.queue);
        (state.queue, state.ended) = (*queue, None);
        state.arena.set_leeway(Leeway::default());
        Some(index)
    }

    /// Nobody says when a stream is dropped, so one with no block in use is taken for ended.
    fn end_if_unused(&self, lane: &Lane, context: &Context) -> Option<()> {
        let is_open = |it: &LaneState| it.ended.is_none() && it.queue.context == *context && !it.queue.stream.is_null();
        let state = Some(lane.state.lock()).filter(|state| is_open(state) && state.arena.is_unused())?;
        let (queue, seen) = (state.queue, state.arena.counters().allocations);
        drop(state);
        let is_idle = self.source.is_idle(&queue);
        let mut state = Some(lane.state.lock()).filter(|state| state.arena.counters().allocations == seen)?;
        state.ended = Some(state.arena.lend_all(is_idle));
        Some(())
    }
}

/// The context and the stamp of a lane in which something waits for a mark.
fn unsettled(lane: &Lane) -> Option<(Context, u64)> {
    let state = lane.state.lock();
    Some((state.queue.context, state.arena.stamp())).filter(|&(_, stamp)| !state.arena.has_settled(stamp))
}
