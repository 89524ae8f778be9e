//! Learning without a wait that a context has finished the work it had, so that a free will not sit behind it.
//!
//! An event on the null stream marks that work. It covers the blocking streams too. Nothing covers the non-blocking
//! ones without breaking their captures, so the driver's free can still wait for those, and for newer work.

use crate::base::{Context, Error, Result, StreamHandle};
use crate::driver::Event;

/// What one step of releasing put-off segments came to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// A segment was offered to the driver. There may be more.
    Offered,
    /// Segments are left, behind work on the card.
    CardIsBusy,
    /// Nothing more can be done in this round.
    Done,
}

#[derive(Default)]
pub(super) struct CatchUp {
    /// One for each context, however long it stalls, because a full launch queue would block the next record.
    marks: Vec<Event>,
    /// Contexts in which a call has failed in this round, as during a capture.
    refused: Vec<Context>,
}

impl CatchUp {
    pub fn begin_round(&mut self) {
        self.refused.clear();
    }

    /// The first of `contexts` that has passed its mark or is destroyed. Marks in contexts not listed are dropped.
    pub fn first_ready(&mut self, contexts: &[Context]) -> Option<Context> {
        self.marks.retain(|mark| contexts.contains(mark.context()));
        contexts.iter().copied().find(|&context| {
            !self.refused.contains(&context)
                && match self.has_passed(context) {
                    Ok(passed) => passed,
                    Err(Error::ContextDestroyed) => true,
                    Err(_) => {
                        self.give_up(context);
                        false
                    }
                }
        })
    }

    fn has_passed(&mut self, context: Context) -> Result<bool> {
        if let Some(mark) = self.marks.iter().find(|mark| *mark.context() == context) {
            return mark.is_done();
        }
        let mark = Event::new(context)?;
        mark.record(StreamHandle::NULL)?;
        self.marks.push(mark);
        Ok(false)
    }

    pub fn is_watching(&self) -> bool {
        !self.marks.is_empty()
    }

    /// Leaves `context` alone until the next round.
    pub fn give_up(&mut self, context: Context) {
        self.marks.retain(|mark| *mark.context() != context);
        self.refused.push(context);
    }

    pub fn forget_marks(&mut self) {
        self.marks.clear();
    }
}
