//! Looking into objects with no method call and no new object, so that neither a collection nor another thread runs.

use super::types::DataType;
use magnus::prelude::*;
use magnus::rb_sys::{AsRawId, AsRawValue, FromRawValue};
use magnus::value::LazyId;
use magnus::{Error, Ruby, Value};
use rb_sys::ruby_value_type::*;
use rb_sys::{VALUE, st_retval};
use std::ffi::c_int;

/// `RUBY_FL_SHAREABLE`, which the bindings lack: the object and all that it reaches are frozen.
const SHAREABLE: VALUE = 1 << 8;

/// An object's address, which keeps nothing alive. It is good until the next collection.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Address(pub VALUE);

impl Address {
    pub fn of(object: Value) -> Self {
        Self(object.as_raw())
    }

    /// The caller knows that no collection has marked since the address was taken.
    pub fn object(self, _gvl: &Ruby) -> Value {
        // SAFETY: without a collection the object has been neither swept nor moved.
        unsafe { Value::from_raw(self.0) }
    }
}

/// The running fiber. It stays in place for as long as the value is on a stack.
#[inline]
pub fn fiber(_gvl: &Ruby) -> Address {
    // SAFETY: the GVL is held. At most it makes the object of a thread's first fiber.
    Address(unsafe { rb_sys::rb_fiber_current() })
}

#[inline]
pub fn data_type(object: Value) -> Option<&'static DataType> {
    // SAFETY: a `Value` is live.
    unsafe { DataType::of(object.as_raw()) }
}

pub fn has_class_named(object: Value, name: &[u8]) -> bool {
    // SAFETY: the GVL is held, and the class keeps its cached name, which is a String or nil.
    unsafe {
        let path = Value::from_raw(rb_sys::rb_class_path_cached(rb_sys::rb_obj_class(object.as_raw())));
        magnus::RString::from_value(path).is_some_and(|path| path.as_slice() == name)
    }
}

/// An instance variable, unless it is nil.
#[inline]
pub fn variable(object: Value, name: &LazyId) -> Option<Value> {
    let name = LazyId::get_inner_with(name, &Ruby::get_with(object)).as_raw();
    // SAFETY: the GVL is held, and the call raises nothing.
    Some(unsafe { Value::from_raw(rb_sys::rb_attr_get(object.as_raw(), name)) }).filter(|value| !value.is_nil())
}

pub fn set_variable(object: Value, name: &LazyId, value: Value) -> Result<(), Error> {
    let name = LazyId::get_inner_with(name, &Ruby::get_with(object)).as_raw();
    // SAFETY: the GVL is held.
    super::protected(|| _ = unsafe { rb_sys::rb_ivar_set(object.as_raw(), name, value.as_raw()) })
}

/// False for a number, a bare String, code, a class, and anything deeply frozen.
#[inline(always)]
fn may_hold_others(object: VALUE) -> bool {
    // SAFETY: it is live, and every object starts with an `RBasic`.
    !rb_sys::SPECIAL_CONST_P(object)
        && unsafe {
            let header = &*(object as *const rb_sys::RBasic);
            match rb_sys::RB_BUILTIN_TYPE(object) {
                RUBY_T_STRING | RUBY_T_FILE | RUBY_T_REGEXP | RUBY_T_MATCH => rb_sys::rb_ivar_count(object) > 0,
                RUBY_T_OBJECT | RUBY_T_ARRAY | RUBY_T_HASH | RUBY_T_STRUCT | RUBY_T_DATA => {
                    header.flags & SHAREABLE == 0
                }
                _ => false,
            }
        }
}

/// Adds `object` to `list` if it may hold others.
#[inline(always)]
pub fn list(object: Value, list: &mut Vec<Address>) {
    if may_hold_others(object.as_raw()) {
        list.push(Address::of(object));
    }
}

/// Lists an object's elements, entries, members and instance variables.
pub fn list_contents(object: Value, found: &mut Vec<Address>) {
    unsafe extern "C" fn variable(_: rb_sys::ID, value: VALUE, found: VALUE) -> c_int {
        // SAFETY: the value is live, and `found` is the list below.
        unsafe { list(Value::from_raw(value), &mut *(found as *mut Vec<Address>)) };
        st_retval::ST_CONTINUE as c_int
    }

    unsafe extern "C" fn entry(key: VALUE, value: VALUE, found: VALUE) -> c_int {
        // SAFETY: as above.
        unsafe { variable(0, key, found) | variable(0, value, found) }
    }

    let (object, found) = (object.as_raw(), std::ptr::from_mut(found) as VALUE);
    // SAFETY: the object is live and of the type matched, and none of these calls raises.
    unsafe {
        let meet = |content| _ = variable(0, content, found);
        match rb_sys::RB_BUILTIN_TYPE(object) {
            RUBY_T_ARRAY => (0..rb_sys::RARRAY_LEN(object)).for_each(|index| meet(rb_sys::rb_ary_entry(object, index))),
            RUBY_T_STRUCT => {
                let size = rb_sys::rb_num2long(rb_sys::rb_struct_size(object));
                (0..size).for_each(|index| meet(rb_sys::rb_struct_aref(object, rb_sys::rb_int2inum(index as _))));
            }
            RUBY_T_HASH => rb_sys::rb_hash_foreach(object, Some(entry), found),
            _ => {}
        }
        rb_sys::rb_ivar_foreach(object, Some(variable), found as _);
    }
}
