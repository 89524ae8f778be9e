//! `CumoPool.scope`: freeing the arrays and buffers that a block made, when it returns.
//!
//! Only Ruby's collector knows what is garbage. So a scope frees by itself only once collections have shown, several
//! runs in a row, that nothing outlives it but what it spares.

mod ending;
mod members;
mod proof;
mod walk;

pub use ending::helpers;
pub use members::{adopt, is_any_open, leave_all_to_gc, leave_to_gc, used};
pub use proof::freed_error;

use crate::vm::{self, objects};
use cumo_pool_core::runtime::parse_switch;
use magnus::error::{ErrorType, Tag};
use magnus::prelude::*;
use magnus::value::LazyId;
use magnus::{Error, RModule, Ruby, Value};
use members::Opened;
use proof::Site;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The variable in which a freed array keeps its scope's line. Without an `@`, Ruby code cannot see it.
pub static FREED_AT: LazyId = LazyId::new("cumo_pool_freed_at");

/// Gives the address of the memory that an array, a view or a buffer uses, or zero.
pub type BlockOf = fn(Value) -> u64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum ScopeMode {
    On,
    Check,
    Off,
}

static MODE: OnceLock<ScopeMode> = OnceLock::new();

/// Whether Cumo has been seen to work on a stream other than the null one.
static USES_STREAMS: AtomicBool = AtomicBool::new(false);

fn mode() -> ScopeMode {
    MODE.get().copied().unwrap_or(ScopeMode::Off)
}

pub fn is_on() -> bool {
    mode() != ScopeMode::Off
}

pub fn note_streams() {
    USES_STREAMS.store(true, Relaxed);
}

/// One run of a scope.
struct Run {
    id: usize,
    site: Site,
    block_of: BlockOf,
    /// Whether every use of its members is seen, and none can be in parallel.
    sees_uses: bool,
    /// The blocks that `state:` reached as it began.
    state_before: Vec<u64>,
    /// Ruby's count of collections, and the gauge's level, as it began.
    collections: usize,
    level: i64,
}

/// Yields inside a scope. Nothing between opening and the yield checks for interrupts, and every exit ends the scope.
pub fn run(ruby: &Ruby, keep: Value, state: Value, block_of: BlockOf, sees_uses: bool) -> Result<Value, Error> {
    let state_before = walk::reach(ruby, &[state], block_of).blocks.into_iter().collect();
    let (site, fiber) = (Site::here(ruby), objects::fiber(ruby));
    let opened = Opened::on(fiber);
    let (collections, level) = (ruby.gc_count(), ending::level());
    let run = Run { id: opened.id, site, block_of, sees_uses, state_before, collections, level };
    let outcome = vm::holding(ruby, opened, || match ruby.yield_values::<_, Value>(()) {
        Ok(result) => run.finish(ruby, [result, keep, state]).map(|()| result),
        Err(exit) => {
            if matches!(exit.error_type(), ErrorType::Jump(Tag::Break)) {
                site.warn_of_break();
            }
            Err(exit)
        }
    });
    std::hint::black_box(&fiber);
    outcome
}

/// Takes all that `root` reaches out of the running fiber's scopes. To any other scope, the walk is a use.
pub fn keep(ruby: &Ruby, root: Value, block_of: BlockOf) -> Value {
    if is_any_open() {
        let reach = walk::reach(ruby, &[root], block_of);
        let made = members::of_fiber(objects::fiber(ruby)).into_iter();
        made.filter(|&member| reach.may_include(member, block_of(member.object(ruby)))).for_each(leave_to_gc);
    }
    root
}

pub fn init(ruby: &Ruby, native: RModule) -> Result<(), Error> {
    let setting = std::env::var_os("CUMO_MEMORY_POOL_SCOPE").unwrap_or_default();
    let word = setting.to_string_lossy();
    let chosen = match parse_switch(&word) {
        Some(true) => ScopeMode::On,
        Some(false) => ScopeMode::Off,
        None if word.trim().eq_ignore_ascii_case("check") => ScopeMode::Check,
        None => {
            let text = format!("cumo_pool: CUMO_MEMORY_POOL_SCOPE={setting:?} is not ON, OFF or CHECK; leaving it on");
            let _: Value = native.funcall("warn", (text,))?;
            ScopeMode::On
        }
    };
    if *MODE.get_or_init(|| chosen) == ScopeMode::Check {
        crate::ruby::system::at_exit(proof::report_check);
    }
    LazyId::force(&FREED_AT, ruby);
    ending::init(ruby);
    Ok(())
}
