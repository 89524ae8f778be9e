//! What machine stacks keep alive. The GC takes any word on one for a reference, also one that a finished call left.

use super::objects::{self, Live};
use super::threads::has_ractors;
use magnus::{Error, Ruby, Value};
use rb_sys::VALUE;
use rustc_hash::FxHashSet;
use std::ffi::{CStr, c_char, c_void};

/// More than a collection uses of the stack before it scans it, and little of a fiber's.
const STALE_BYTES: usize = 32 << 10;

/// Overwrites the words that finished calls have left just below the caller's frame.
#[inline(never)]
pub fn wipe() {
    std::hint::black_box(&mut [0u8; STALE_BYTES]);
}

/// Yields, with none of those words where the block's calls will be, and leaves none for the stack's next user.
pub fn on_wiped(ruby: &Ruby) -> Result<Value, Error> {
    wipe();
    let outcome = ruby.yield_values(());
    wipe();
    outcome
}

/// Gives `each` the objects that nothing but the running fiber's machine stack keeps alive. It goes through the
/// whole heap, and does nothing while other Ractors may be changing that.
pub fn each_held_only_by_stack(ruby: &Ruby, mut each: impl FnMut(Live)) {
    type Roots = [Vec<VALUE>; 2];

    unsafe extern "C" fn sort(category: *const c_char, root: VALUE, roots: *mut c_void) {
        // SAFETY: Ruby names each category by a static string, and `roots` is the local below.
        unsafe { (*roots.cast::<Roots>())[usize::from(CStr::from_ptr(category) == c"machine_context")].push(root) }
    }

    if has_ractors() {
        return;
    }
    objects::while_still(ruby, |still| {
        let (mut roots, mut seen) = (Roots::default(), FxHashSet::default());
        // SAFETY: the GVL is held, and the call raises nothing.
        unsafe { (still.objspace.roots)(sort, (&raw mut roots).cast()) };
        for (roots, is_stack) in roots.into_iter().zip([false, true]) {
            // SAFETY: Ruby lists only slots.
            let alive = roots.into_iter().filter_map(|root| unsafe { still.if_alive(root) });
            let mut pending: Vec<_> = alive.filter(|&root| seen.insert(root)).collect();
            while let Some(object) = pending.pop() {
                if is_stack {
                    each(object);
                }
                still.each_marked(object, |next| pending.extend(seen.insert(next).then_some(next)));
            }
        }
    });
}
