//! Which allocator a thread's Cumo arrays and plain buffers come from.
//!
//! The choice lives on the Ruby thread object, because Ruby threads may share a native
//! one. It is an Array of the open choices, innermost last.

use crate::ruby::error::OrRaise;
use crate::ruby::process;
use cumo_pool_core::allocator::Shared;
use cumo_pool_core::base::Kind;
use cumo_pool_core::source::Backend;
use magnus::prelude::*;
use magnus::rb_sys::AsRawValue;
use magnus::value::LazyId;
use magnus::{Error, RArray, Ruby, Value};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[magnus::wrap(class = "CumoPool::Native::Choice", free_immediately)]
pub struct Choice(Shared);

/// Over all threads. Each one sees its own choices counted, which is all that it needs.
static OPEN_CHOICES: AtomicUsize = AtomicUsize::new(0);

/// Without an `@`, Ruby code cannot see it.
static CHOICES: LazyId = LazyId::new("cumo_pool_choices");

/// The calling thread's choice; nothing means the default pool. On Cumo's warm path.
#[inline]
pub fn current(ruby: &Ruby) -> Option<Shared> {
    if OPEN_CHOICES.load(Relaxed) == 0 { None } else { innermost(ruby) }
}

#[cold]
fn innermost(ruby: &Ruby) -> Option<Shared> {
    choices(ruby)?.entry::<&Choice>(-1).ok().map(|choice| choice.0.clone())
}

fn choices(ruby: &Ruby) -> Option<RArray> {
    RArray::from_value(ruby.thread_current().ivar_get(*CHOICES).ok()?)
}

/// Host memory passes on the host backend, where Cumo never takes memory from the gem.
fn check_kinds(ruby: &Ruby, allocator: &Shared) -> Result<(), Error> {
    let on_host = process::runtime().or_raise(ruby)?.machine.backend() == Backend::Host;
    let unreachable = Kind::ALL.into_iter().find(|&kind| !on_host && !kind.is_shared() && allocator.gives(kind));
    let Some(kind) = unreachable.map(Kind::name) else { return Ok(()) };
    let need = "Cumo needs memory that both the host and the card can reach: managed or pinned";
    Err(Error::new(ruby.exception_arg_error(), format!("allocator can give {kind} memory, but {need}")))
}

/// Nothing outside the yield checks for interrupts, so no exit can skip the clean-up.
pub fn with_allocator(ruby: &Ruby, allocator: Shared) -> Result<Value, Error> {
    check_kinds(ruby, &allocator)?;
    let (stack, choice) = (choices(ruby).unwrap_or_else(|| ruby.ary_new()), ruby.obj_wrap(Choice(allocator)));
    ruby.thread_current().ivar_set(*CHOICES, stack)?;
    stack.push(choice)?;
    OPEN_CHOICES.fetch_add(1, Relaxed);
    let outcome = ruby.yield_values(());
    OPEN_CHOICES.fetch_sub(1, Relaxed);
    // Fibers can leave their choices in any order.
    let is_ours = |&index: &isize| stack.entry::<Value>(index).is_ok_and(|entry| entry.as_raw() == choice.as_raw());
    if let Some(index) = (0..stack.len() as isize).rev().find(is_ours) {
        stack.delete_at::<Value>(index)?;
    }
    outcome
}
