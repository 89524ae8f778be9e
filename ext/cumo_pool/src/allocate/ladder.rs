//! Taking the steps of the core's retry ladder, between a miss on the warm path and the error.

use super::caller::Access;
use super::{AllocationError, Caller, Origin, diagnosis};
use crate::ruby::process;
use crate::vm::{collect, statistics};
use crate::gc;
use cumo_pool_core::allocator::{Effort, Step};
use cumo_pool_core::base::{Error as CoreError, OutOfMemory, Refusal, Result as CoreResult};
use cumo_pool_core::pacer::Collection;
use cumo_pool_core::runtime::Runtime;
use magnus::prelude::*;
use magnus::{Error, RClass, RModule, Ruby, Value};
use std::cell::{Cell, RefCell};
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

/// One request on its way up the ladder.
struct Climb<'a, T> {
    caller: Caller<'a>,
    runtime: &'static Runtime,
    size: u64,
    attempt: &'a Attempt<'a, T>,
    /// The latest one.
    refusal: RefCell<OutOfMemory>,
    has_collected: Cell<bool>,
}

/// Runs `attempt` after each step, until it stops running out of memory for its `size` bytes.
#[cold]
pub fn climb<T>(caller: Caller, origin: Origin, size: u64, attempt: &Attempt<T>) -> Result<T, AllocationError> {
    let (runtime, refusal) = (process::runtime()?, RefCell::new(OutOfMemory::new(0, Refusal::Limit, 0, 0)));
    let climb = Climb { caller, runtime, size, attempt, refusal, has_collected: Cell::new(false) };
    if let Some(done) = climb.all_steps().map_err(AllocationError::Ruby)? {
        return Ok(done?);
    }
    runtime.ladder.failed();
    Err(diagnosis::exhausted(caller, climb.refusal.into_inner(), origin))
}

impl<T> Climb<'_, T> {
    /// A C caller gets one chance to run Ruby, which begins with the first step that needs it.
    fn all_steps(&self) -> Ending<T> {
        let mut steps = self.runtime.ladder.steps().peekable();
        let mut before_ruby = std::iter::from_fn(|| steps.next_if(|&(step, _)| !self.collects(step)));
        stop_if_done!(self.take_each(&mut before_ruby, Access::None));
        stop_if_done!(self.caller.collecting(|access| self.take_each(&mut steps, access)));
        self.take_each(&mut steps, Access::None)
    }

    fn collects(&self, step: Step) -> bool {
        match step {
            Step::Try | Step::EmptyOthers => false,
            Step::CollectYoung => gc::is_pacing() && self.runtime.gauge.is_nearly_due_for(self.size),
            Step::Collect(Collection::Minor) => self.could_fit() && !self.has_collected.get(),
            Step::Collect(Collection::Major) | Step::Handlers => true,
        }
    }

    fn take_each(&self, steps: &mut dyn Iterator<Item = (Step, Effort)>, access: Access) -> Ending<T> {
        for (step, effort) in steps {
            if let Some(done) = self.take(step, effort, access)? {
                self.runtime.ladder.ended_at(step, effort);
                return Ok(Some(done));
            }
        }
        Ok(None)
    }

    fn take(&self, step: Step, effort: Effort, access: Access) -> Ending<T> {
        match (step, access) {
            (Step::Try, _) => self.try_at(effort),
            (Step::EmptyOthers, _) => self.empty_others(effort),
            (Step::CollectYoung | Step::Collect(Collection::Minor), Access::Methods(ruby))
                if self.collects(step) && !collect::is_disabled(ruby) =>
            {
                self.has_collected.set(true);
                gc::collect_now(ruby, self.runtime, Collection::Minor)?;
                if step == Step::CollectYoung { self.try_at(effort) } else { self.retry(effort) }
            }
            (Step::Collect(Collection::Major), Access::Methods(ruby)) => self.collect_fully(ruby, effort),
            (Step::Collect(Collection::Major), Access::Functions(ruby)) => {
                collect::full_without_interrupts(ruby).and_then(|()| self.retry(effort))
            }
            (Step::Handlers, Access::Methods(ruby)) => self.run_handlers(ruby, effort),
            _ => Ok(None),
        }
    }

    fn could_fit(&self) -> bool {
        self.refusal.borrow().could_fit()
    }

    fn try_at(&self, effort: Effort) -> Ending<T> {
        match self.caller.waiting(|| (self.attempt)(self.runtime, effort))? {
            Err(CoreError::OutOfMemory(details)) => *self.refusal.borrow_mut() = *details,
            Err(CoreError::NeedsMoreEffort) => {}
            done => return Ok(Some(done)),
        }
        Ok(None)
    }

    fn empty_others(&self, effort: Effort) -> Ending<T> {
        if !self.could_fit() {
            return Ok(None);
        }
        let asked = self.refusal.borrow().pool;
        // A failed release is not this request's failure.
        _ = self.caller.waiting(|| self.runtime.caches.empty_others(asked))?;
        self.try_at(effort)
    }

    /// For after a collection, because what it freed may sit in any cache.
    fn retry(&self, effort: Effort) -> Ending<T> {
        stop_if_done!(self.try_at(effort));
        self.empty_others(effort)
    }

    fn after_a_major(&self, ruby: &Ruby, effort: Effort) -> Ending<T> {
        gc::collect_now(ruby, self.runtime, Collection::Major).and_then(|()| self.retry(effort))
    }

    /// A handler that ran earns the request one more collection.
    fn run_handlers(&self, ruby: &Ruby, effort: Effort) -> Ending<T> {
        let (gem, requested): (RModule, _) =
            (ruby.class_object().const_get("CumoPool")?, self.refusal.borrow().requested);
        let any_ran = gem.const_get::<_, RClass>("OutOfMemoryHandlers")?.funcall("call", (requested,))?;
        if any_ran { self.after_a_major(ruby, effort) } else { Ok(None) }
    }

    fn collect_fully(&self, ruby: &Ruby, effort: Effort) -> Ending<T> {
        let shared = self.could_fit() && has_other_threads(ruby)?;
        let (mut naps, deadline) = (if shared { FINALIZER_NAPS } else { 0 }, Instant::now() + LONGEST_WAIT);
        for _ in 0..if shared { SHARED_ROUNDS } else { 1 } {
            stop_if_done!(self.after_a_major(ruby, effort));
            while naps > 0 && statistics::is_finalizing(ruby) && (naps == FINALIZER_NAPS || Instant::now() < deadline) {
                naps -= 1;
                ruby.thread_sleep(NAP)?;
                stop_if_done!(self.retry(effort));
            }
        }
        Ok(None)
    }
}

fn has_other_threads(ruby: &Ruby) -> Result<bool, Error> {
    let ractor: Value = ruby.class_object().const_get("Ractor")?;
    Ok(!ruby.thread_alone() || ractor.funcall::<_, _, usize>("count", ())? > 1)
}
