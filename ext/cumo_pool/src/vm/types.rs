//! The `rb_data_type_t` that a native object points to, and changing that pointer in its header.

use super::{Checked, expect};
use rb_sys::{VALUE, rb_data_type_t, ruby_value_type};
use std::ffi::{CStr, c_void};
use std::sync::OnceLock;

pub(super) type Callback = unsafe extern "C" fn(*mut c_void);

/// The smallest slot has this many words.
const SLOT_WORDS: usize = 5;

/// Which words of an object's slot point to its type and to its data.
static HEADER: OnceLock<(usize, usize)> = OnceLock::new();

#[repr(transparent)]
pub struct DataType(pub(super) rb_data_type_t);

// SAFETY: a type is never changed once an object has it, and nor is what it points to.
unsafe impl Sync for DataType {}
// SAFETY: as above.
unsafe impl Send for DataType {}

impl DataType {
    pub(super) const fn new(name: &'static CStr) -> Self {
        // SAFETY: every field may be null or zero.
        let mut raw: rb_data_type_t = unsafe { std::mem::zeroed() };
        raw.wrap_struct_name = name.as_ptr();
        raw.flags = rb_sys::rbimpl_typeddata_flags::RUBY_TYPED_FREE_IMMEDIATELY as _;
        Self(raw)
    }

    pub(super) const fn freed_by(mut self, free: Callback) -> Self {
        self.0.function.dfree = Some(free);
        self
    }

    pub(super) const fn marked_by(mut self, mark: Callback, compact: Option<Callback>) -> Self {
        (self.0.function.dmark, self.0.function.dcompact) = (Some(mark), compact);
        self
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

    /// The bytes that an object holds, as it tells `ObjectSpace.memsize_of`.
    ///
    /// # Safety
    /// `data` belongs to an object of this type, and has not been finalized.
    pub(super) unsafe fn size_of(&self, data: usize) -> u64 {
        // SAFETY: as Ruby would call it.
        self.0.function.dsize.map_or(0, |size| unsafe { size(data as *const c_void) })
    }
}

/// # Safety
/// `object` is unswept typed data that is not embedded, and the callbacks of `to` suit it.
pub(super) unsafe fn set_type(object: VALUE, to: &DataType) {
    // SAFETY: the self-test has found the word, which has a flag in it only when the data is embedded.
    HEADER.get().inspect(|&&(word, _)| unsafe { (object as *mut *const DataType).add(word).write(to) });
}

/// # Safety
/// `object` is unswept typed data that is not embedded, and the callbacks of its type suit `data`.
pub(super) unsafe fn set_data(object: VALUE, data: usize) {
    // SAFETY: the self-test has found the word.
    HEADER.get().inspect(|&&(_, word)| unsafe { (object as *mut usize).add(word).write(data) });
}

/// # Safety
/// `sample` is live typed data that is not embedded.
pub(super) unsafe fn try_out(sample: VALUE) -> Checked {
    // SAFETY: the caller's promise.
    let header = unsafe {
        let words = std::slice::from_raw_parts(sample as *const usize, SLOT_WORDS);
        let find = |wanted: usize| words.iter().rposition(|&word| word == wanted);
        find(rb_sys::RTYPEDDATA_TYPE(sample) as usize).zip(find(rb_sys::RTYPEDDATA_GET_DATA(sample) as usize))
    };
    expect(header, "an object's header").map(|header| _ = HEADER.set(header))
}
