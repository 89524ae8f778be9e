//! Which allocator a thread's Cumo arrays and plain buffers come from.
//!
//! The choice lives on the Ruby thread object, because Ruby threads may share a native
//! one. It is a stack of scopes, each an Array of one allocator.

use crate::allocator::Allocator;
use crate::error::OrRaise;
use crate::process;
use cumo_pool_core::compose::Shared;
use cumo_pool_core::{Backend, Kind};
use magnus::prelude::*;
use magnus::rb_sys::AsRawValue;
use magnus::typed_data::Obj;
use magnus::value::LazyId;
use magnus::{Error, RArray, RModule, Ruby, Value, function};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Over all threads. Each one sees its own scopes counted, which is all that it needs.
static OPEN_SCOPES: AtomicUsize = AtomicUsize::new(0);

/// Without an `@`, Ruby code cannot see it.
static SCOPES: LazyId = LazyId::new("cumo_pool_scopes");

/// The calling thread's choice; nothing means the default pool. On Cumo's warm path.
#[inline]
pub fn current(ruby: &Ruby) -> Option<Shared> {
    if OPEN_SCOPES.load(Relaxed) == 0 { None } else { innermost(ruby) }
}

#[cold]
fn innermost(ruby: &Ruby) -> Option<Shared> {
    let scope = RArray::from_value(scopes(ruby)?.entry(-1).ok()?)?;
    scope.entry::<&Allocator>(0).ok().map(|allocator| allocator.inner.clone())
}

fn scopes(ruby: &Ruby) -> Option<RArray> {
    RArray::from_value(ruby.thread_current().ivar_get(*SCOPES).ok()?)
}

/// Host memory passes on the host backend, where Cumo never takes memory from the gem.
fn check_kinds(ruby: &Ruby, allocator: &Allocator) -> Result<(), Error> {
    let on_host = process::runtime().or_raise(ruby)?.backend() == Backend::Host;
    match Kind::ALL.into_iter().find(|&kind| !on_host && !kind.is_shared() && allocator.inner.gives(kind)) {
        None => Ok(()),
        Some(kind) => Err(Error::new(
            ruby.exception_arg_error(),
            format!(
                "allocator can give {} memory, but Cumo needs memory that both the host and the card can reach: \
                 managed or pinned",
                kind.name()
            ),
        )),
    }
}

/// Nothing outside the yield checks for interrupts, so no exit can skip the clean-up.
fn with_allocator(ruby: &Ruby, allocator: Obj<Allocator>) -> Result<Value, Error> {
    check_kinds(ruby, &allocator)?;
    let (stack, scope) = (scopes(ruby).unwrap_or_else(|| ruby.ary_new()), ruby.ary_new_from_values(&[allocator]));
    ruby.thread_current().ivar_set(*SCOPES, stack)?;
    stack.push(scope)?;
    OPEN_SCOPES.fetch_add(1, Relaxed);
    let outcome = ruby.yield_values(());
    OPEN_SCOPES.fetch_sub(1, Relaxed);
    // Fibers can leave their scopes in any order.
    let is_ours = |&index: &isize| stack.entry::<Value>(index).is_ok_and(|entry| entry.as_raw() == scope.as_raw());
    if let Some(index) = (0..stack.len() as isize).rev().find(is_ours) {
        stack.delete_at::<Value>(index)?;
    }
    outcome
}

pub fn init(ruby: &Ruby, native: RModule) -> Result<(), Error> {
    LazyId::force(&SCOPES, ruby);
    native.define_singleton_method("with_allocator", function!(with_allocator, 1))
}
