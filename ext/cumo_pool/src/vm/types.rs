//! The `rb_data_type_t` of a native object.

use rb_sys::{VALUE, rb_data_type_t, ruby_value_type};
use std::ffi::{CStr, c_void};

type Callback = unsafe extern "C" fn(*mut c_void);

#[repr(transparent)]
pub struct DataType(rb_data_type_t);

// SAFETY: a type is never changed once an object has it, and nor is what it points to.
unsafe impl Sync for DataType {}
// SAFETY: as above.
unsafe impl Send for DataType {}

impl DataType {
    pub(super) const fn new(name: &'static CStr, mark: Callback, free: Callback) -> Self {
        // SAFETY: every field may be null or zero.
        let mut raw: rb_data_type_t = unsafe { std::mem::zeroed() };
        raw.wrap_struct_name = name.as_ptr();
        raw.flags = rb_sys::rbimpl_typeddata_flags::RUBY_TYPED_FREE_IMMEDIATELY as _;
        (raw.function.dmark, raw.function.dfree) = (Some(mark), Some(free));
        Self(raw)
    }

    /// A type that differs only in having this one as its parent.
    pub fn subtype(&'static self) -> Self {
        Self(rb_data_type_t { parent: self.as_ptr(), ..self.0 })
    }

    /// # Safety
    /// `object` is live. Ruby never unloads an extension, so its types last.
    #[inline]
    pub unsafe fn of(object: VALUE) -> Option<&'static Self> {
        // SAFETY: each test vouches for the next.
        unsafe {
            let is_typed = !rb_sys::SPECIAL_CONST_P(object)
                && rb_sys::RB_BUILTIN_TYPE(object) == ruby_value_type::RUBY_T_DATA
                && rb_sys::RTYPEDDATA_P(object);
            is_typed.then(|| &*rb_sys::RTYPEDDATA_TYPE(object).cast())
        }
    }

    pub fn as_ptr(&self) -> *const rb_data_type_t {
        &self.0
    }

    pub fn name(&self) -> &[u8] {
        // SAFETY: Ruby requires a name.
        unsafe { CStr::from_ptr(self.0.wrap_struct_name) }.to_bytes()
    }

    #[inline]
    pub fn root(&self) -> &Self {
        // SAFETY: a parent is null or a type.
        let ancestors = std::iter::successors(Some(self), |it| unsafe { it.0.parent.cast::<Self>().as_ref() });
        ancestors.last().unwrap_or(self)
    }

    /// Whether its objects can refer to others.
    pub fn marks(&self) -> bool {
        self.0.function.dmark.is_some()
    }
}
