//! Streams that come and go, and handing their memory on without a wait.
//!
//! A stream that has ended may have left kernels running, and its handle may be dead. So the pool marks the work of
//! the whole context, and hands the lane on once that mark has passed. The lane's live blocks may be in use anywhere
//! by then, so each waits for a later mark when it is freed. A hole that is lent to another stream does the same.

use super::growth::Growth;
use super::{Lane, Pool};
use crate::arena::Leeway;
use crate::base::{Context, Error, Queue, Result, StreamHandle};
use crate::driver::Reach;

/// With this many lanes, a new stream takes over that of an idle one before it opens another.
const FEW_LANES: usize = 4;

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
        // Streams that take turns would take each other's lanes for ever, so only one never seen before may.
        let is_new = queue.id > growth.newest_stream;
        growth.newest_stream = growth.newest_stream.max(queue.id);
        let take = |wanted: &dyn Fn(&super::LaneState) -> bool, lane: &Lane| {
            let mut state = Some(lane.state.lock()).filter(|state| wanted(state))?;
            state.ended = None;
            state.arena.set_leeway(Leeway::default());
            Some(std::mem::replace(&mut state.queue, *queue))
        };
        let find =
            |taken: &dyn Fn(&Lane) -> Option<Queue>| self.lanes.iter().find_map(|(at, it)| Some((at, taken(it)?)));
        let is_near = |state: &super::LaneState| state.queue.context == queue.context;
        let take_idle = |lane: &Lane| {
            let state = Some(lane.state.lock()).filter(|it| is_near(it) && it.arena.counters().used == 0)?;
            let (old, seen) = (state.queue, state.arena.counters().allocations);
            drop(state);
            (!old.stream.is_null() && self.source.is_idle(&old))
                .then(|| take(&|state| state.arena.counters().allocations == seen, lane))?
        };
        let taken = find(&|lane| take(&|state| is_near(state) && state.is_spare(), lane))
            .or_else(|| find(&|lane| take(&|state| state.arena.counters().reserved == 0, lane)))
            .or_else(|| (is_new && self.lanes.count() >= FEW_LANES).then(|| find(&take_idle))?);
        let mut lanes = self.directory.lanes.lock();
        let index = taken.inspect(|(_, old)| _ = lanes.remove(old)).map(|(index, _)| index);
        *lanes.entry(*queue).or_insert_with(|| index.unwrap_or_else(|| self.lanes.push(Lane::new(*queue))))
    }
}

/// The context and the stamp of a lane in which something waits for a mark.
fn unsettled(lane: &Lane) -> Option<(Context, u64)> {
    let state = lane.state.lock();
    Some((state.queue.context, state.arena.stamp())).filter(|&(_, stamp)| !state.arena.has_settled(stamp))
}
