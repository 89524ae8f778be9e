//! The error that ends the retry ladder.

use super::{AllocationError, Origin};
use crate::observe;
use crate::ruby::process;
use cumo_pool_core::base::{Kind, Neighbour, OutOfMemory, Refusal, StreamHandle};
use cumo_pool_core::pool::Pool;
use cumo_pool_core::runtime::Runtime;
use std::sync::Arc;

/// Whose limit a pool counts against.
#[derive(PartialEq)]
enum Account {
    Host,
    Device(u32),
}

pub fn exhausted(mut details: OutOfMemory, origin: Origin) -> AllocationError {
    let is_shared = !matches!(details.refusal, Refusal::PoolLimit | Refusal::BlockLimit);
    if let Some(runtime) = process::started().filter(|_| is_shared) {
        details.neighbours = neighbours(runtime, &details, origin).unwrap_or_default();
    }
    observe::failed(&details);
    let pool_is_off = origin == Origin::Default && !process::settings().is_enabled();
    AllocationError::Exhausted {
        message: observe::out_of_memory_message(&details),
        pool_is_off,
        details: Box::new(details),
    }
}

/// The other pools that hold memory under the limit that refused.
fn neighbours(runtime: &Runtime, details: &OutOfMemory, origin: Origin) -> Option<Vec<Neighbour>> {
    let pools = runtime.caches.pools();
    let was_asked = |pool: &&Arc<Pool>| details.pool == Some(Arc::as_ptr(pool).addr());
    // With the pool off no pool was asked, but the default one is under the same limit.
    let default = || runtime.defaults.current().ok().filter(|_| origin == Origin::Default);
    let refusing = account(pools.iter().find(was_asked).or_else(default)?)?;
    // An empty pool is passed over first, because asking for its device could make a context there.
    let others = pools.iter().filter(|pool| !was_asked(pool) && pool.reserved() > 0);
    let describe = |pool: &Arc<Pool>| {
        let (stats, is_default) = (pool.stats(), runtime.defaults.pools().iter().any(|it| Arc::ptr_eq(it, pool)));
        let reserved = stats.reserved_bytes;
        Neighbour { kind: pool.kind(), is_default, reserved, idle: reserved - stats.used_bytes }
    };
    Some(others.filter(|pool| account(pool).as_ref() == Some(&refusing)).map(describe).collect())
}

fn account(pool: &Pool) -> Option<Account> {
    match pool.kind() {
        Kind::Host | Kind::Pinned => Some(Account::Host),
        _ => pool.source().queue(StreamHandle::NULL).ok().map(|queue| Account::Device(queue.context.device)),
    }
}
