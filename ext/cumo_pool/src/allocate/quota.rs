//! `CumoPool.with_limit`: a bound on the live bytes that one fiber allocates inside a block.

use crate::gc;
use crate::ruby::argument;
use crate::vm::objects::{self, Address};
use crate::vm::{self, collect, statistics};
use cumo_pool_core::base::fork::PerProcess;
use cumo_pool_core::base::sync::Mutex;
use cumo_pool_core::base::{Limit, OutOfMemory, Refusal, size};
use cumo_pool_core::pacer::Collection;
use cumo_pool_core::runtime::Runtime;
use magnus::{Error, Ruby, Value};
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// While another thread runs finalizers, a collection frees nothing. A request sleeps for it so many times.
const NAPS: usize = 20;
const NAP: Duration = Duration::from_millis(1);

/// Over all fibers. While it is zero, an allocation and a free each cost one load.
static OPEN: AtomicUsize = AtomicUsize::new(0);

/// Innermost last.
static QUOTAS: PerProcess<Mutex<Vec<Quota>>> = PerProcess::empty();

struct Quota {
    id: usize,
    fiber: Address,
    limit: u64,
    used: u64,
    /// By address.
    sizes: FxHashMap<u64, u64>,
}

/// `work` must not call Ruby: the GC takes this lock.
fn with<T>(work: impl FnOnce(&mut Vec<Quota>) -> T) -> T {
    work(&mut QUOTAS.get_or_init(Mutex::default).lock())
}

struct OpenQuota(usize);

impl vm::Held for OpenQuota {}

impl Drop for OpenQuota {
    fn drop(&mut self) {
        with(|quotas| quotas.retain(|quota| quota.id != self.0));
        OPEN.fetch_sub(1, Relaxed);
    }
}

#[inline]
pub fn is_any_open() -> bool {
    OPEN.load(Relaxed) != 0
}

pub fn with_limit(ruby: &Ruby, limit: Value) -> Result<Value, Error> {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let Limit::Bytes(limit) = argument::limit(ruby, limit)? else {
        return Err(Error::new(
            ruby.exception_arg_error(),
            "with_limit takes a size such as 512MiB, not a share or nil",
        ));
    };
    let (id, fiber) = (NEXT.fetch_add(1, Relaxed), objects::fiber(ruby));
    OPEN.fetch_add(1, Relaxed);
    with(|quotas| quotas.push(Quota { id, fiber, limit, used: 0, sizes: FxHashMap::default() }));
    let outcome = vm::holding(ruby, OpenQuota(id), || ruby.yield_values(()));
    std::hint::black_box(&fiber);
    outcome
}

/// Why the running fiber may not have `bytes` more, even once its garbage has been collected.
#[cold]
pub(super) fn refusal(ruby: &Ruby, runtime: &Runtime, bytes: u64) -> Result<Option<OutOfMemory>, Error> {
    let fiber = objects::fiber(ruby);
    let is_over = |quota: &&Quota| quota.fiber == fiber && quota.used.saturating_add(size::round(bytes)) > quota.limit;
    let describe = |quota: &Quota| OutOfMemory::new(bytes, Refusal::BlockLimit, quota.limit, quota.used);
    let refusal = || with(|quotas| quotas.iter().rfind(is_over).map(describe));
    let may_help = || refusal().is_some_and(|refusal| refusal.could_fit());
    if may_help() && !collect::is_disabled(ruby) {
        gc::collect_now(ruby, runtime, Collection::Minor)?;
    }
    if may_help() {
        gc::collect_now(ruby, runtime, Collection::Major)?;
    }
    (0..NAPS).take_while(|_| statistics::is_finalizing(ruby) && may_help()).try_for_each(|_| ruby.thread_sleep(NAP))?;
    Ok(refusal())
}

#[cold]
pub(super) fn charge(ruby: &Ruby, address: u64, bytes: u64) {
    let fiber = objects::fiber(ruby);
    with(|quotas| {
        for quota in quotas.iter_mut().filter(|quota| quota.fiber == fiber) {
            quota.used = quota.used + bytes - quota.sizes.insert(address, bytes).unwrap_or(0);
        }
    });
}

/// Before a block becomes reusable, on any thread.
#[inline]
pub fn freeing(address: u64) {
    if is_any_open() {
        with(|quotas| quotas.iter_mut().for_each(|quota| quota.used -= quota.sizes.remove(&address).unwrap_or(0)));
    }
}
