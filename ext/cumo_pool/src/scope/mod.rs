//! `CumoPool.scope`: freeing the arrays and buffers that a block made, when it returns.
//!
//! A scope holds its members by address, which Ruby's GC does not see. `tags` lets it hear when one
//! dies, and `heap` when one moves.

mod check;
mod heap;
#[forbid(unsafe_code)]
mod registry;
pub mod tags;
mod walk;

use crate::ruby::error;
use cumo_pool_core::base::fork::PerProcess;
use cumo_pool_core::base::sync::Mutex;
use cumo_pool_core::runtime::parse_switch;
use magnus::prelude::*;
use magnus::rb_sys::{AsRawValue, protect};
use magnus::{Error, RModule, Ruby, Value, function};
use rb_sys::VALUE;
use registry::{Member, Registry, ScopeId};
use std::ffi::c_void;
use std::hint::black_box;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tags::{DataType, Release};

/// Members are freed this many at a time, from the stack, where the GC keeps and pins them.
const BATCH: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum ScopeMode {
    On,
    Check,
    Off,
}

static MODE: OnceLock<ScopeMode> = OnceLock::new();

/// Called as each scope opens: has Cumo report its new arrays from now on, if it is loaded.
pub static WATCH_CUMO: OnceLock<fn()> = OnceLock::new();

/// Over all fibers. Each one sees its own scopes counted, which is all that it needs.
static OPEN_SCOPES: AtomicUsize = AtomicUsize::new(0);

/// A forked child starts with no scopes, so it frees nothing that it inherited.
static REGISTRY: PerProcess<Mutex<Registry>> = PerProcess::empty();

/// An object on the scope's stack. It is collected only if the fiber is abandoned there.
static SENTINEL: DataType = DataType::new(c"CumoPool scope").freed_by(abandoned);

/// `work` must not call Ruby: the GC takes this lock.
fn with_registry<T>(work: impl FnOnce(&mut Registry) -> T) -> T {
    work(&mut REGISTRY.get_or_init(Mutex::default).lock())
}

fn mode() -> ScopeMode {
    MODE.get().copied().unwrap_or(ScopeMode::Off)
}

#[inline]
pub fn any_open() -> bool {
    OPEN_SCOPES.load(Relaxed) != 0
}

/// Gives a new typed object to the innermost scope of `fiber`, if it has one. `release_of` is asked once
/// for each type, and gives nothing for a type that scopes leave alone.
///
/// # Safety
/// The GVL is held. `object` is live, is not embedded, and keeps its data pointer for life.
pub unsafe fn adopt(fiber: VALUE, object: VALUE, release_of: impl FnOnce(&DataType) -> Option<Release>) {
    let line = (mode() == ScopeMode::Check).then(check::current_line);
    // SAFETY: the caller vouches for the object.
    let (data, original) = unsafe { (rb_sys::RTYPEDDATA_GET_DATA(object) as usize, DataType::of(object)) };
    with_registry(|registry| {
        let scope = registry.innermost(fiber).filter(|_| data != 0)?;
        let tags = registry.tags_for(original?, release_of)?;
        registry.add(scope, Member { object, data, tags, line });
        // SAFETY: the registry now has what `died` needs.
        unsafe { tags.watch(object) };
        Some(())
    });
}

/// For a use of something that a scope has freed.
pub fn freed_error(ruby: &Ruby, what: &str) -> Error {
    let message = format!(
        "this {what} was freed when the CumoPool.scope that made it ended. Return it from the block, list its holder \
         in keep:, or pass it to CumoPool.keep. CUMO_MEMORY_POOL_SCOPE=check names the line that made it"
    );
    Error::new(ruby.get_inner(&error::FREED), message)
}

/// The finalizer of every object that a scope has adopted and has not freed.
unsafe extern "C" fn died(data: *mut c_void) {
    if let Some(tags) = with_registry(|registry| registry.forget(data as usize)) {
        // SAFETY: Ruby has finished with the object that these are the data of.
        unsafe { tags.finalize(data) };
    }
}

unsafe extern "C" fn abandoned(scope: *mut c_void) {
    end(scope as ScopeId);
}

unsafe extern "C" fn compacted(_: *mut c_void) {
    // SAFETY: Ruby is updating references, and a member's slot lasts until `died` has run.
    with_registry(|registry| registry.relocate(|object| unsafe { rb_sys::rb_gc_location(object) }));
}

/// Whatever the scope still holds is left to the GC.
fn end(scope: ScopeId) {
    if with_registry(|registry| registry.remove(scope)) {
        OPEN_SCOPES.fetch_sub(1, Relaxed);
    }
}

/// Nothing between opening and the yield checks for interrupts, and every exit after it ends the scope.
fn scope(ruby: &Ruby, roots: Value) -> Result<Value, Error> {
    if mode() == ScopeMode::Off {
        return ruby.yield_values(());
    }
    WATCH_CUMO.get().inspect(|watch| watch());
    let mut fiber = 0;
    // SAFETY: the GVL is held. Ruby calls no finalizer while the data pointer is null.
    let sentinel = protect(|| unsafe {
        fiber = rb_sys::rb_fiber_current();
        rb_sys::rb_data_typed_object_wrap(0, std::ptr::null_mut(), SENTINEL.as_ptr())
    })?;
    let id = with_registry(|registry| registry.open(fiber));
    OPEN_SCOPES.fetch_add(1, Relaxed);
    // SAFETY: the sentinel is ours, and its data pointer is only a number.
    let arm = |id: ScopeId| unsafe { tags::set_data(sentinel, id as *mut c_void) };
    arm(id);
    let outcome = ruby.yield_values::<_, Value>(());
    let has_members = with_registry(|registry| registry.leave(id));
    let outcome = match outcome {
        Ok(result) if has_members => finish(ruby, id, [result, roots]).map(|()| result),
        _ => outcome,
    };
    end(id);
    arm(0);
    // On this stack the fiber cannot move, and the registry knows it by its address.
    black_box((&fiber, &sentinel));
    outcome
}

fn finish(ruby: &Ruby, scope: ScopeId, roots: [Value; 2]) -> Result<(), Error> {
    spare(scope, roots);
    if mode() == ScopeMode::Check { check::report_escapes(ruby, scope) } else { free_members(ruby, scope) }
}

/// Never inlined, so that no member's address is left where the check's collection would find it.
#[inline(never)]
fn spare(scope: ScopeId, roots: [Value; 2]) {
    heap::while_still(|still| {
        let frozen: Vec<_> = with_registry(|registry| {
            let members = registry.members(scope).iter().map(|member| member.object);
            members.filter(|&object| still.is_frozen(object) && still.is_alive(object)).collect()
        });
        let kept = walk::adopted_from(still, frozen);
        let reached = walk::adopted_from(still, roots.map(AsRawValue::as_raw));
        with_registry(|registry| {
            kept.into_iter().for_each(|data| registry.disown(data));
            reached.into_iter().for_each(|data| registry.pass_out(scope, data));
        });
    });
}

/// An error or an interrupt leaves the remaining members to the GC.
fn free_members(ruby: &Ruby, scope: ScopeId) -> Result<(), Error> {
    loop {
        let (mut batch, mut count, mut unswept) = ([None; BATCH], 0, Vec::new());
        heap::while_still(|still| {
            with_registry(|registry| {
                while count < BATCH
                    && let Some(Member { object, data, tags, .. }) = registry.pop(scope, |it| !still.is_swept(it))
                {
                    // SAFETY: the object is whole, and the registry has forgotten it.
                    unsafe { tags.unwatch(object) };
                    if still.is_alive(object) {
                        batch[count] = Some((object, tags));
                        count += 1;
                    } else {
                        // SAFETY: nothing can reach it, and Ruby finalizes no object whose data is null.
                        unsafe { tags::set_data(object, std::ptr::null_mut()) };
                        unswept.push((data, tags));
                    }
                }
            })
        });
        // No method may be called on a dead object, and a lazy sweep can take until the next collection.
        // SAFETY: their data was taken from them above.
        unswept.into_iter().for_each(|(data, tags)| unsafe { tags.finalize(data as *mut c_void) });
        // SAFETY: the batch keeps them alive and in place, and each has the type that its tags were made for.
        unsafe { tags::release_all(ruby, black_box(&batch).iter().map_while(|&member| member)) }?;
        black_box(&batch);
        if count < BATCH {
            return Ok(());
        }
    }
}

fn keep(root: Value) -> Value {
    if any_open() {
        heap::while_still(|still| {
            let kept = walk::adopted_from(still, [root.as_raw()]);
            with_registry(|registry| kept.into_iter().for_each(|data| registry.disown(data)));
        });
    }
    root
}

pub fn init(ruby: &Ruby, native: RModule) -> Result<(), Error> {
    let setting = std::env::var_os("CUMO_MEMORY_POOL_SCOPE").unwrap_or_default();
    let word = setting.to_string_lossy();
    let mode = match parse_switch(&word) {
        Some(true) => ScopeMode::On,
        Some(false) => ScopeMode::Off,
        None if word.trim().eq_ignore_ascii_case("check") => ScopeMode::Check,
        None => {
            let text = format!("cumo_pool: CUMO_MEMORY_POOL_SCOPE={setting:?} is not ON, OFF or CHECK; leaving it on");
            let _: Value = native.funcall("warn", (text,))?;
            ScopeMode::On
        }
    };
    MODE.get_or_init(|| mode);
    heap::init();
    tags::init(ruby);
    native.define_singleton_method("scope", function!(scope, 1))?;
    native.define_singleton_method("keep", function!(keep, 1))
}
