//! Finding the arrays and buffers that some objects reach. It calls no Ruby method and does not recurse,
//! so neither an object's own `each` or `hash` nor the depth of a structure matters.

use super::heap::StillHeap;
use super::tags::DataType;
use rb_sys::ruby_value_type::*;
use rb_sys::{ID, VALUE, st_data_t, st_retval};
use rustc_hash::FxHashSet;
use std::ffi::c_int;

#[derive(Default)]
struct Walk {
    seen: FxHashSet<VALUE>,
    pending: Vec<VALUE>,
    found: Vec<usize>,
}

/// The data pointers of the objects within reach of the live `roots` that some scope has adopted.
pub fn adopted_from(still: &StillHeap, roots: impl IntoIterator<Item = VALUE>) -> Vec<usize> {
    let mut walk = Walk::default();
    roots.into_iter().for_each(|root| walk.meet(root));
    while let Some(object) = walk.pending.pop() {
        walk.enter(still, object);
    }
    walk.found
}

impl Walk {
    fn meet(&mut self, object: VALUE) {
        // SAFETY: a live object refers to it.
        let may_lead_on = !rb_sys::SPECIAL_CONST_P(object)
            && unsafe {
                match rb_sys::RB_BUILTIN_TYPE(object) {
                    RUBY_T_OBJECT | RUBY_T_ARRAY | RUBY_T_HASH | RUBY_T_STRUCT => true,
                    RUBY_T_DATA => rb_sys::rb_obj_is_proc(object) == rb_sys::Qfalse as VALUE,
                    // A vocabulary's Strings need not all be remembered.
                    RUBY_T_STRING | RUBY_T_FILE | RUBY_T_REGEXP | RUBY_T_MATCH => rb_sys::rb_ivar_count(object) > 0,
                    _ => false,
                }
            };
        if may_lead_on && self.seen.insert(object) {
            self.pending.push(object);
        }
    }

    fn enter(&mut self, still: &StillHeap, object: VALUE) {
        unsafe extern "C" fn meet_variable(_: ID, value: VALUE, walk: st_data_t) -> c_int {
            // SAFETY: `walk` is `self` below, which is not used during the call.
            unsafe { (*(walk as *mut Walk)).meet(value) };
            st_retval::ST_CONTINUE as c_int
        }

        // SAFETY: the object is live and of the type matched, and nothing can change or move it meanwhile.
        unsafe {
            match rb_sys::RB_BUILTIN_TYPE(object) {
                // The GC would mark all of an Array that this one was sliced from.
                RUBY_T_ARRAY => {
                    let elements = rb_sys::RARRAY_CONST_PTR(object);
                    (0..rb_sys::RARRAY_LEN(object) as usize).for_each(|index| self.meet(*elements.add(index)));
                }
                RUBY_T_HASH | RUBY_T_STRUCT => still.each_reference(object, |reference| self.meet(reference)),
                _ => {
                    let data_type = DataType::of(object);
                    if data_type.is_some_and(DataType::is_watched) {
                        self.found.push(rb_sys::RTYPEDDATA_GET_DATA(object) as usize);
                    }
                    if data_type.is_some_and(DataType::is_container) {
                        still.each_reference(object, |reference| self.meet(reference));
                    }
                }
            }
            rb_sys::rb_ivar_foreach(object, Some(meet_variable), std::ptr::from_mut(self) as st_data_t);
        }
    }
}
