//! What happens between running out of memory and raising.
//!
//! The core has already grown by the exact size and emptied every cache. From here:
//! a minor collection, major ones, the application's callback, and the error.

use crate::error::{self, OrRaise};
use crate::{attach, gc, observe, process};
use cumo_pool_core::pacer::Collection;
use cumo_pool_core::{Error as CoreError, OutOfMemory, Result as CoreResult, Runtime};
use magnus::prelude::*;
use magnus::{Error, Ruby, Value};
use std::time::{Duration, Instant};

/// Other threads can refill the room that a collection made before this one gets it.
const SHARED_ROUNDS: usize = 4;

/// While another thread runs finalizers, a collection frees nothing. Wait this long for it.
const FINALIZER_NAPS: usize = 250;
const NAP: Duration = Duration::from_millis(1);
/// After each nap a busy thread may keep the GVL for 100 ms, so a count alone is no bound.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// Which error running out raises. With the pool off, Cumo's users expect `RuntimeError`.
#[derive(Clone, Copy)]
pub enum Source {
    Default,
    Chosen,
}

/// Runs `attempt` until it stops running out of memory, or nothing is left to try. It
/// must hold no lock when it returns.
#[inline]
pub fn retrying<T>(
    ruby: &Ruby,
    source: Source,
    mut attempt: impl FnMut(&'static Runtime) -> Result<CoreResult<T>, Error>,
) -> Result<T, Error> {
    let runtime = process::runtime().or_raise(ruby)?;
    let value = match attempt(runtime)? {
        Err(CoreError::OutOfMemory(details)) => recover(ruby, runtime, source, details, &mut attempt)?,
        other => other.or_raise(ruby)?,
    };
    gc::pace(runtime);
    Ok(value)
}

#[cold]
fn recover<T>(
    ruby: &Ruby,
    runtime: &'static Runtime,
    source: Source,
    mut details: Box<OutOfMemory>,
    attempt: &mut dyn FnMut(&'static Runtime) -> Result<CoreResult<T>, Error>,
) -> Result<T, Error> {
    macro_rules! try_again {
        () => {
            match attempt(runtime)? {
                Err(CoreError::OutOfMemory(again)) => details = again,
                other => return other.or_raise(ruby),
            }
        };
    }

    let could_fit = details.requested <= details.limit;
    if could_fit && !gc::is_disabled(ruby) {
        gc::collect_now(ruby, runtime, Collection::Minor)?;
        try_again!();
    }
    attach::drop_cumo_caches(ruby)?;
    let shared = could_fit && has_company(ruby)?;
    let mut naps = if shared { FINALIZER_NAPS } else { 0 };
    let deadline = Instant::now() + LONGEST_WAIT;
    for _ in 0..if shared { SHARED_ROUNDS } else { 1 } {
        gc::collect_now(ruby, runtime, Collection::Major)?;
        try_again!();
        while naps > 0 && gc::is_finalizing(ruby) && (naps == FINALIZER_NAPS || Instant::now() < deadline) {
            naps -= 1;
            ruby.thread_sleep(NAP)?;
            try_again!();
        }
    }
    if observe::call_out_of_memory_handlers(ruby, &details)? {
        gc::collect_now(ruby, runtime, Collection::Major)?;
        try_again!();
    }
    observe::failed(&details);
    let message = observe::out_of_memory_message(&details);
    Err(match source {
        Source::Default if !runtime.settings().is_enabled() => Error::new(
            ruby.get_inner(&error::CUDA),
            format!("{message} (error={})", CoreError::OutOfMemory(details).status()),
        ),
        _ => Error::new(ruby.get_inner(&error::OUT_OF_MEMORY), message),
    })
}

fn has_company(ruby: &Ruby) -> Result<bool, Error> {
    let ractor: Value = ruby.class_object().const_get("Ractor")?;
    Ok(!gc::is_alone(ruby) || ractor.funcall::<_, _, usize>("count", ())? > 1)
}
