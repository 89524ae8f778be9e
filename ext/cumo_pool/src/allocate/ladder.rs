//! The retry ladder: everything between a miss on the warm path and the error. The numbers are
//! those of the steps in `docs/reference.md`.

use super::{AllocationError, Caller, Origin, diagnosis};
use crate::ruby::process;
use crate::vm::{collect, statistics};
use crate::{cumo, gc};
use cumo_pool_core::allocator::Effort;
use cumo_pool_core::base::{Error as CoreError, OutOfMemory, Refusal, Result as CoreResult};
use cumo_pool_core::pacer::Collection;
use cumo_pool_core::runtime::Runtime;
use magnus::prelude::*;
use magnus::{Error, RClass, RModule, Ruby, Value};
use std::cell::RefCell;
use std::time::{Duration, Instant};

/// Other threads can refill the room that a collection made before this one gets it.
const SHARED_ROUNDS: usize = 4;

/// While another thread runs finalizers, a collection frees nothing. Wait this long for it.
const FINALIZER_NAPS: usize = 250;
const NAP: Duration = Duration::from_millis(1);
/// After each nap a busy thread may keep the GVL for 100 ms, so a count alone is no bound.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

type Attempt<'a, T> = dyn Fn(&Runtime, Effort) -> CoreResult<T> + 'a;
/// What ended the climb, or nothing if memory is still short.
type Ending<T> = Result<Option<CoreResult<T>>, Error>;

macro_rules! stop_if_done {
    ($step:expr) => {
        if let Some(done) = $step? {
            return Ok(Some(done));
        }
    };
}

struct Ladder<'a, T> {
    caller: Caller<'a>,
    runtime: &'static Runtime,
    attempt: &'a Attempt<'a, T>,
    /// The latest one.
    refusal: RefCell<OutOfMemory>,
}

/// Runs `attempt` after each step, until it stops running out of memory.
#[cold]
pub fn climb<T>(caller: Caller, origin: Origin, attempt: &Attempt<T>) -> Result<T, AllocationError> {
    let refusal = RefCell::new(OutOfMemory::new(0, Refusal::Limit, 0, 0));
    let ladder = Ladder { caller, runtime: process::runtime()?, attempt, refusal };
    if let Some(done) = ladder.steps().map_err(AllocationError::Ruby)? {
        return Ok(done?);
    }
    Err(diagnosis::exhausted(caller, ladder.refusal.into_inner(), origin))
}

impl<T> Ladder<'_, T> {
    fn steps(&self) -> Ending<T> {
        stop_if_done!(self.steps_in_core());
        stop_if_done!(self.caller.collecting(|ruby| self.steps_in_ruby(ruby), || self.steps_in_core()));
        // 7. Take the default limit's headroom.
        self.try_at(Effort::Headroom)
    }

    /// These follow each collection too, because what it freed may sit in any cache.
    fn steps_in_core(&self) -> Ending<T> {
        // 1. Grow, by the exact size if a whole segment does not fit.
        stop_if_done!(self.try_at(Effort::Grow));
        // 2. Release the allocator's own cache, and take holes from other streams.
        stop_if_done!(self.try_at(Effort::Reclaim));
        // 3. Empty every other cache. A failed release is not this request's failure.
        if !self.could_fit() {
            return Ok(None);
        }
        _ = self.caller.waiting(Effort::Reclaim, || self.runtime.caches.empty_all(None))?;
        self.try_at(Effort::Reclaim)
    }

    fn steps_in_ruby(&self, ruby: &Ruby) -> Ending<T> {
        // 4. A minor collection.
        if self.could_fit() && !collect::is_disabled(ruby) {
            stop_if_done!(self.collect(ruby, Collection::Minor));
        }
        // 5. A full collection.
        cumo::drop_caches(ruby)?;
        stop_if_done!(self.collect_fully(ruby));
        // 6. The handlers, and one more collection.
        let requested = self.refusal.borrow().requested;
        if call_handlers(ruby, requested)? { self.collect(ruby, Collection::Major) } else { Ok(None) }
    }

    fn could_fit(&self) -> bool {
        self.refusal.borrow().could_fit()
    }

    fn try_at(&self, effort: Effort) -> Ending<T> {
        match self.caller.waiting(effort, || (self.attempt)(self.runtime, effort))? {
            Err(CoreError::OutOfMemory(details)) => *self.refusal.borrow_mut() = *details,
            Err(CoreError::NeedsMoreEffort) => {}
            done => return Ok(Some(done)),
        }
        Ok(None)
    }

    fn collect(&self, ruby: &Ruby, collection: Collection) -> Ending<T> {
        gc::collect_now(ruby, self.runtime, collection)?;
        self.steps_in_core()
    }

    fn collect_fully(&self, ruby: &Ruby) -> Ending<T> {
        let shared = self.could_fit() && has_other_threads(ruby)?;
        let (mut naps, deadline) = (if shared { FINALIZER_NAPS } else { 0 }, Instant::now() + LONGEST_WAIT);
        for _ in 0..if shared { SHARED_ROUNDS } else { 1 } {
            stop_if_done!(self.collect(ruby, Collection::Major));
            while naps > 0 && statistics::is_finalizing(ruby) && (naps == FINALIZER_NAPS || Instant::now() < deadline) {
                naps -= 1;
                ruby.thread_sleep(NAP)?;
                stop_if_done!(self.steps_in_core());
            }
        }
        Ok(None)
    }
}

/// Returns whether a handler ran, which earns the request one more try.
fn call_handlers(ruby: &Ruby, requested: u64) -> Result<bool, Error> {
    let gem: RModule = ruby.class_object().const_get("CumoPool")?;
    gem.const_get::<_, RClass>("OutOfMemoryHandlers")?.funcall("call", (requested,))
}

fn has_other_threads(ruby: &Ruby) -> Result<bool, Error> {
    let ractor: Value = ruby.class_object().const_get("Ractor")?;
    Ok(!ruby.thread_alone() || ractor.funcall::<_, _, usize>("count", ())? > 1)
}
