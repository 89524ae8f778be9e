//! `CumoPool.scope`: freeing the arrays and buffers that a block made, when it returns.
//!
//! One rule decides what may be freed. An object belongs to the strand and the stream that made it, and whatever
//! is used from anywhere else is left to the GC.

mod check;
mod ending;
mod forecast;
mod registry;
mod state;
mod uses;
mod walk;

pub use uses::{adopt, distrust_strand, freed_error, is_adopting, is_harmless_method, used};

use crate::vm::objects::while_still;
use crate::vm::watchlist::{self, Watcher};
use crate::vm::{self, Capability, fibers};
use cumo_pool_core::runtime::parse_switch;
use magnus::prelude::*;
use magnus::{Error, RModule, Ruby, Value, function};
use registry::{Home, Member, Registry, ScopeId};
use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use walk::Reach;

#[derive(Clone, Copy, PartialEq, Eq)]
enum ScopeMode {
    On,
    Check,
    Off,
}

static MODE: OnceLock<ScopeMode> = OnceLock::new();

/// Over all fibers. Each one sees its own scopes counted, which is all that it needs.
static OPEN_SCOPES: AtomicUsize = AtomicUsize::new(0);

fn mode() -> ScopeMode {
    MODE.get().copied().unwrap_or(ScopeMode::Off)
}

/// Whatever `$VERBOSE` is.
fn say(text: std::fmt::Arguments) {
    _ = std::io::stderr().write_all(format!("cumo_pool: {text}\n").as_bytes());
}

/// Says once in a process why scopes do less than they should.
pub fn warn_once(text: std::fmt::Arguments) {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    if !HAS_WARNED.swap(true, Relaxed) {
        say(text);
    }
}

/// Dropping it leaves to the GC whatever the scope still holds.
struct Opened(ScopeId);

impl Drop for Opened {
    fn drop(&mut self) {
        if Registry::with(|registry| registry.remove(self.0)) {
            OPEN_SCOPES.fetch_sub(1, Relaxed);
        }
    }
}

/// Yields inside a scope. `watch_cumo` has Cumo report its arrays from now on, and says whether it does.
/// Nothing between opening and the yield checks for interrupts, and every exit after it ends the scope.
pub fn run(ruby: &Ruby, keep: Value, state: Value, watch_cumo: fn() -> bool) -> Result<Value, Error> {
    let Some(strand) = fibers::current(ruby).filter(|_| mode() != ScopeMode::Off && Capability::Scopes.is_on()) else {
        if let Some(reason) = Capability::Scopes.why_off().filter(|_| mode() != ScopeMode::Off) {
            warn_once(format_args!("scopes only yield, and leave their arrays to the GC, because {reason}"));
        }
        return ruby.yield_values(());
    };
    let sees_arrays = watch_cumo();
    let earlier = if state.is_nil() { Vec::new() } else { state::claim(ruby, strand, state, sees_arrays)? };
    let site = forecast::site(ruby);
    let id = Registry::with(|registry| registry.open(strand, site, earlier));
    OPEN_SCOPES.fetch_add(1, Relaxed);
    vm::holding(ruby, Opened(id), || {
        let outcome = ruby.yield_values::<_, Value>(());
        let has_work = Registry::with(|registry| registry.leave(id));
        if mode() == ScopeMode::Check {
            check::count_scope(ruby, outcome.as_ref().err().filter(|_| has_work));
        }
        match outcome {
            Ok(result) if has_work => ending::finish(ruby, id, [result, keep, state]).map(|()| result),
            _ => outcome,
        }
    })
}

/// What it reaches is watched from here on, so that no later `state:` takes it.
fn keep(ruby: &Ruby, root: Value) -> Value {
    let Some(strand) = fibers::current(ruby).filter(|_| mode() != ScopeMode::Off) else { return root };
    while_still(ruby, |still| {
        let reached = walk::reached(still, still.live(root), Reach::All);
        Registry::with(|registry| {
            for (object, role) in reached {
                registry.enrol(object, Member::new(role, Home { strand, stream: 0 }));
                registry.list().note(object.key).into_iter().for_each(|member| member.is_kept = true);
            }
        });
    });
    root
}

pub fn init(ruby: &Ruby, native: RModule) -> Result<(), Error> {
    let setting = std::env::var_os("CUMO_MEMORY_POOL_SCOPE").unwrap_or_default();
    let word = setting.to_string_lossy();
    let (chosen, name) = match parse_switch(&word) {
        Some(true) => (ScopeMode::On, "on"),
        Some(false) => (ScopeMode::Off, "off"),
        None if word.trim().eq_ignore_ascii_case("check") => (ScopeMode::Check, "check"),
        None => {
            let text = format!("cumo_pool: CUMO_MEMORY_POOL_SCOPE={setting:?} is not ON, OFF or CHECK; leaving it on");
            let _: Value = native.funcall("warn", (text,))?;
            (ScopeMode::On, "on")
        }
    };
    MODE.get_or_init(|| chosen);
    watchlist::start::<Registry>(ruby);
    uses::init(ruby);
    check::init(native)?;
    native.const_set("SCOPE_MODE", ruby.sym_new(name))?;
    native.define_singleton_method("keep", function!(keep, 1))
}
