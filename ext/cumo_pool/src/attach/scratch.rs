//! Freeing the scratch blocks of a sort that ran out of memory. Cumo frees them only on success.
//!
//! Other methods take blocks with no array behind them too, but those may last: a view owns its indices, and cuSOLVER
//! keeps its workspace. The sorts make no view, and their arrays get memory in `allocate`, which is another method.

use crate::vm::frames;
use crate::vm::job::job;
use crate::vm::objects::{self, Address};
use cumo_pool_core::base::fork::PerProcess;
use cumo_pool_core::base::sync::Mutex;
use magnus::Ruby;
use magnus::rb_sys::AsRawId;
use magnus::value::LazyId;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static SORTS: [LazyId; 3] = [LazyId::new("sort"), LazyId::new("sort_index"), LazyId::new("median")];

/// The blocks that sorts hold, each with its fiber, or with none once its sort has failed.
type Blocks = Vec<(u64, Option<Address>)>;

static HELD: PerProcess<Mutex<Blocks>> = PerProcess::empty();
static HELD_COUNT: AtomicUsize = AtomicUsize::new(0);

fn with<T>(work: impl FnOnce(&mut Blocks) -> T) -> T {
    let mut held = HELD.get_or_init(Mutex::default).lock();
    (work(&mut held), HELD_COUNT.store(held.len(), Relaxed)).0
}

#[inline]
pub fn is_sorting(ruby: &Ruby) -> bool {
    let is_sort = |(name, _)| SORTS.iter().any(|sort| LazyId::get_inner_with(sort, ruby).as_raw() == name);
    frames::current_method(ruby).is_some_and(is_sort)
}

#[inline]
pub fn allocated(ruby: &Ruby, address: u64) {
    if is_sorting(ruby) {
        let fiber = objects::fiber(ruby);
        with(|held| held.push((address, Some(fiber))));
    }
}

#[inline]
pub fn freeing(address: u64) {
    if HELD_COUNT.load(Relaxed) != 0 {
        with(|held| held.retain(|&(other, _)| other != address));
    }
}

/// Call it as the error leaves. By the next safe point, Cumo's own `ensure` has freed what it looks after.
pub fn abandon(ruby: &Ruby) {
    if is_sorting(ruby) {
        let fiber = objects::fiber(ruby);
        with(|held| held.iter_mut().for_each(|(_, owner)| _ = owner.take_if(|owner| *owner == fiber)));
        JOB.schedule();
    }
}

job! { static JOB = |_| {
    for (address, _) in with(|held| held.extract_if(.., |(_, owner)| owner.is_none()).collect::<Vec<_>>()) {
        // SAFETY: Cumo had the block from us, and has lost its address.
        unsafe { super::hooks::free(address as *mut _) };
    }
}; }

pub fn init(ruby: &Ruby) {
    SORTS.iter().for_each(|sort| LazyId::force(sort, ruby));
    JOB.register();
}
