//! Which allocator a thread's Cumo arrays and plain buffers come from.
//!
//! The choice lives on the Ruby thread object, because Ruby threads may share a native
//! one. It is an Array of the open choices, innermost last.

use crate::ruby::error::OrRaise;
use crate::ruby::process;
use crate::vm;
use cumo_pool_core::allocator::Shared;
use cumo_pool_core::base::Kind;
use cumo_pool_core::source::Backend;
use magnus::prelude::*;
use magnus::value::LazyId;
use magnus::{Error, RArray, Ruby, Value};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

#[magnus::wrap(class = "CumoPool::Native::Choice", free_immediately)]
pub struct Choice(Weak<OpenChoice>);

struct OpenChoice(Shared);

impl vm::Held for Arc<OpenChoice> {}

impl Drop for OpenChoice {
    fn drop(&mut self) {
        OPEN_CHOICES.fetch_sub(1, Relaxed);
    }
}

/// Over all threads. Each one sees its own choices counted, which is all that it needs.
static OPEN_CHOICES: AtomicUsize = AtomicUsize::new(0);

/// Without an `@`, Ruby code cannot see it.
static CHOICES: LazyId = LazyId::new("cumo_pool_choices");

pub fn init(ruby: &Ruby) {
    LazyId::force(&CHOICES, ruby);
}

/// The calling thread's choice; nothing means the default pool. On Cumo's warm path.
#[inline]
pub fn current(ruby: &Ruby) -> Option<Shared> {
    if OPEN_CHOICES.load(Relaxed) == 0 { None } else { innermost(ruby) }
}

#[cold]
fn innermost(ruby: &Ruby) -> Option<Shared> {
    let stack = choices(ruby)?;
    (0..stack.len() as isize).rev().find_map(|index| allocator_at(stack, index))
}

/// Nothing if that choice has ended.
fn allocator_at(stack: RArray, index: isize) -> Option<Shared> {
    stack.entry::<&Choice>(index).ok()?.0.upgrade().map(|open| open.0.clone())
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
    let stack = choices(ruby).unwrap_or_else(|| ruby.ary_new());
    ruby.thread_current().ivar_set(*CHOICES, stack)?;
    OPEN_CHOICES.fetch_add(1, Relaxed);
    let open = Arc::new(OpenChoice(allocator));
    stack.push(ruby.obj_wrap(Choice(Arc::downgrade(&open))))?;
    let outcome = vm::holding(ruby, open, || ruby.yield_values(()));
    // Fibers can leave their choices in any order.
    for index in (0..stack.len() as isize).rev().filter(|&index| allocator_at(stack, index).is_none()) {
        stack.delete_at::<Value>(index)?;
    }
    outcome
}
