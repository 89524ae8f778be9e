//! Looking at objects that Ruby's GC does not know we hold. Ruby exports these functions for its own
//! `objspace` library, and declares them in no public header.

use super::tags::DataType;
use rb_sys::{VALUE, ruby_fl_type, ruby_value_type};
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

unsafe extern "C" {
    fn rb_objspace_reachable_objects_from(
        object: VALUE,
        each: unsafe extern "C" fn(VALUE, *mut c_void),
        data: *mut c_void,
    );
    #[cfg(ruby_gte_3_4)]
    fn rb_objspace_garbage_object_p(object: VALUE) -> c_int;
    #[cfg(not(ruby_gte_3_4))]
    fn rb_objspace_markable_object_p(object: VALUE) -> c_int;
    #[cfg(not(ruby_gte_3_2))]
    fn rb_vm_lock_enter_body(level: *mut std::ffi::c_uint);
    #[cfg(not(ruby_gte_3_2))]
    fn rb_vm_lock_leave_body(level: *mut std::ffi::c_uint);
}

/// One hidden object that lasts for ever. It hears of each compaction, and refers to one other object.
static ANCHOR: OnceLock<VALUE> = OnceLock::new();
static ANCHOR_TYPE: DataType = DataType::new(c"CumoPool scopes").marked_by(mark_anchor, super::compacted);

unsafe extern "C" fn mark_anchor(_: *mut c_void) {
    // SAFETY: Ruby is marking.
    unsafe { rb_sys::rb_gc_mark(rb_sys::rb_cObject) };
}

/// Proof that no Ractor can collect, sweep or move anything.
pub struct StillHeap(());

/// Runs `work`, which must neither make a Ruby object nor call a method, under Ruby's VM lock.
/// Another Ractor may sweep at any other time. Ruby lends the lock only to the callback of a listing.
pub fn while_still(work: impl FnOnce(&StillHeap)) {
    let (still, mut work) = (StillHeap(()), Some(work));
    let anchor = *ANCHOR.get().expect("it is made before any method is defined");
    #[cfg(not(ruby_gte_3_2))]
    let mut level = 0;
    #[cfg(not(ruby_gte_3_2))]
    // SAFETY: the GVL is held, and the lock is left below. Ruby 3.1 expects its caller to take it.
    unsafe {
        rb_vm_lock_enter_body(&mut level)
    };
    still.each_reference(anchor, |_| work.take().map_or((), |work| work(&still)));
    #[cfg(not(ruby_gte_3_2))]
    // SAFETY: it was entered above.
    unsafe {
        rb_vm_lock_leave_body(&mut level)
    };
}

impl StillHeap {
    /// For a member, whose slot lasts until its finalizer has run. One that a lazy sweep has yet to
    /// reach looks whole, but what it refers to may be gone.
    pub fn is_alive(&self, member: VALUE) -> bool {
        // SAFETY: the slot exists, and holds the member or its remains.
        unsafe {
            #[cfg(ruby_gte_3_4)]
            let is_condemned = || rb_objspace_garbage_object_p(member) != 0;
            #[cfg(not(ruby_gte_3_4))]
            let is_condemned = || rb_objspace_markable_object_p(member) == 0;
            !self.is_swept(member) && !is_condemned()
        }
    }

    /// Then it only waits for its finalizer, which Ruby runs at its next check for interrupts.
    pub fn is_swept(&self, member: VALUE) -> bool {
        // SAFETY: the slot exists.
        unsafe { rb_sys::RB_BUILTIN_TYPE(member) != ruby_value_type::RUBY_T_DATA }
    }

    pub fn is_frozen(&self, member: VALUE) -> bool {
        // SAFETY: the slot exists.
        unsafe { (*(member as *const rb_sys::RBasic)).flags & ruby_fl_type::RUBY_FL_FREEZE as VALUE != 0 }
    }

    /// All that the GC would mark from a live object, its class and Ruby's internal objects included.
    pub fn each_reference<F: FnMut(VALUE)>(&self, object: VALUE, mut each: F) {
        unsafe extern "C" fn call<F: FnMut(VALUE)>(reference: VALUE, each: *mut c_void) {
            // SAFETY: `each` is the closure below, which outlives the call.
            unsafe { (*each.cast::<F>())(reference) }
        }

        // SAFETY: the GVL is held, and the call raises nothing.
        unsafe { rb_objspace_reachable_objects_from(object, call::<F>, (&raw mut each).cast()) }
    }
}

pub fn init() {
    // SAFETY: the GVL is held. Ruby calls back only if the data pointer is not null, and never reads through it.
    ANCHOR.get_or_init(|| unsafe {
        let anchor = rb_sys::rb_data_typed_object_wrap(0, std::ptr::dangling_mut(), ANCHOR_TYPE.as_ptr());
        rb_sys::rb_gc_register_mark_object(anchor);
        anchor
    });
}
