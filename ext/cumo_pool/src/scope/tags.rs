//! Marking an object by changing the `rb_data_type_t` that it points to. Its own data is never touched.
//!
//! A member gets a subtype whose finalizer tells the registry first. A freed array gets a type that is
//! not Cumo's at all, so the check with which Cumo begins every use of an array, or of a view's base, fails.

use crate::ruby::gvl;
use magnus::rb_sys::{AsRawId, FromRawValue};
use magnus::value::LazyId;
use magnus::{Error, Ruby, Value};
use rb_sys::{VALUE, rb_data_type_t, ruby_value_type};
use std::ffi::{CStr, c_void};

type Callback = unsafe extern "C" fn(*mut c_void);

static FREE: LazyId = LazyId::new("free");

/// The parent of every freed array's type. Ruby puts the name in its `TypeError`.
static FREED: DataType = DataType::new(c"Cumo array that a CumoPool.scope has freed");

#[repr(transparent)]
pub struct DataType(rb_data_type_t);

// SAFETY: a type is never changed once an object has it, and nor is what it points to.
unsafe impl Sync for DataType {}

impl DataType {
    pub(super) const fn new(name: &'static CStr) -> Self {
        // SAFETY: every field may be null or zero.
        let mut raw: rb_data_type_t = unsafe { std::mem::zeroed() };
        raw.wrap_struct_name = name.as_ptr();
        raw.flags = rb_sys::rbimpl_typeddata_flags::RUBY_TYPED_FREE_IMMEDIATELY as VALUE;
        Self(raw)
    }

    pub(super) const fn freed_by(mut self, free: Callback) -> Self {
        self.0.function.dfree = Some(free);
        self
    }

    pub(super) const fn marked_by(mut self, mark: Callback, compact: Callback) -> Self {
        (self.0.function.dmark, self.0.function.dcompact) = (Some(mark), Some(compact));
        self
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

    pub(super) fn as_ptr(&self) -> *const rb_data_type_t {
        &self.0
    }

    fn name(&self) -> &[u8] {
        // SAFETY: Ruby requires a name.
        unsafe { CStr::from_ptr(self.0.wrap_struct_name) }.to_bytes()
    }

    fn root(&self) -> &Self {
        // SAFETY: a parent is null or a type.
        unsafe { self.0.parent.cast::<Self>().as_ref() }.map_or(self, Self::root)
    }

    #[inline]
    pub fn is_freed(&self) -> bool {
        self.0.parent == FREED.as_ptr()
    }

    pub(super) fn is_watched(&self) -> bool {
        self.0.function.dfree.is_some_and(|free| std::ptr::fn_addr_eq(free, super::died as Callback))
    }

    /// Whether it is a container that keeps its contents natively: a view, a `Cumo::RObject`, or from Ruby 4.0 a Set.
    pub(super) fn is_container(&self) -> bool {
        self.0.function.dmark.is_some() && (self.is_array() || self.name() == b"set")
    }

    fn is_array(&self) -> bool {
        self.root().name() == b"Cumo::NArray"
    }

    /// For the types that Cumo makes objects of.
    pub fn cumo_release(&self) -> Option<Release> {
        self.is_array().then(|| if self.name().ends_with(b"View") { Release::View } else { Release::Array })
    }
}

/// What a scope does to a member that nothing has spared.
#[derive(Clone, Copy)]
pub enum Release {
    Array,
    /// Nothing: a view stands or falls with its base. It is a member so that freezing it spares the base.
    View,
    Buffer(fn(&Ruby, Value) -> Result<(), Error>),
}

/// The types that an object of one original type can be given.
pub(super) struct Tags {
    original: &'static DataType,
    finalizer: Callback,
    watched: DataType,
    freed: DataType,
    release: Release,
}

impl Tags {
    /// Nothing if the type has no finalizer of its own, as Ruby then frees its objects unheard.
    pub fn new(original: &'static DataType, release: Release) -> Option<&'static Self> {
        const DEFAULT_FREE: usize = usize::MAX;
        let finalizer = original.0.function.dfree.filter(|&free| free as usize != DEFAULT_FREE)?;
        let watched = DataType(rb_data_type_t { parent: original.as_ptr(), ..original.0 }).freed_by(super::died);
        let wrap_struct_name = FREED.0.wrap_struct_name;
        let freed = DataType(rb_data_type_t { parent: FREED.as_ptr(), wrap_struct_name, ..original.0 });
        Some(Box::leak(Box::new(Self { original, finalizer, watched, freed, release })))
    }

    pub fn holds_memory(&self) -> bool {
        !matches!(self.release, Release::View)
    }

    /// # Safety
    /// `object` is live, of the original type, and has a place in the registry.
    pub unsafe fn watch(&self, object: VALUE) {
        // SAFETY: the subtype differs only in its finalizer, which calls the original one.
        unsafe { retype(object, &self.watched) }
    }

    /// # Safety
    /// `object` has not been swept, and was given to `watch`.
    pub unsafe fn unwatch(&self, object: VALUE) {
        // SAFETY: it had this type before.
        unsafe { retype(object, self.original) }
    }

    /// # Safety
    /// `data` belongs to a dead object of the original type, and is not used again.
    pub unsafe fn finalize(&self, data: *mut c_void) {
        // SAFETY: as Ruby would have called it.
        unsafe { (self.finalizer)(data) }
    }
}

/// Frees each in turn, up to the first error or interrupt. Guarding each call apart would cost as much as the call.
///
/// # Safety
/// Each object is of its tags' original type, and stays alive and in place.
pub(super) unsafe fn release_all(
    ruby: &Ruby,
    mut members: impl Iterator<Item = (VALUE, &'static Tags)>,
) -> Result<(), Error> {
    let (free, mut current, mut outcome) = (LazyId::get_inner_with(&FREE, ruby).as_raw(), None, Ok(()));
    // SAFETY: the GVL is held, and an exception skips nothing that needs a drop. The GC's callbacks in
    // a freed type are the original ones.
    unsafe {
        let called = gvl::protected(|| {
            outcome = members.try_for_each(|(object, tags)| {
                match tags.release {
                    Release::View => {}
                    Release::Buffer(free) => free(ruby, Value::from_raw(object))?,
                    Release::Array => {
                        // The compiler does not know that the call may leave by a jump.
                        std::ptr::write_volatile(&mut current, Some((object, tags)));
                        rb_sys::rb_funcallv(object, free, 0, std::ptr::null());
                        retype(object, &tags.freed);
                    }
                }
                Ok(())
            });
        });
        // An interrupt arrives once the memory has gone.
        if let (Err(_), Some((object, tags))) = (&called, current) {
            retype(object, &tags.freed);
        }
        called.and(outcome)
    }
}

/// # Safety
/// `object` is unswept typed data that is not embedded, and the callbacks of `to` suit it.
#[allow(deprecated, reason = "the struct is in Ruby's public headers, and rb-sys has only a getter")]
unsafe fn retype(object: VALUE, to: &DataType) {
    // SAFETY: the field is a pointer in every Ruby, with a flag in it only when the data is embedded.
    unsafe { (&raw mut (*(object as *mut rb_sys::RTypedData)).type_).cast::<*const DataType>().write(to) }
}

/// # Safety
/// `object` is unswept typed data that is not embedded, and the callbacks of its type suit `data`.
#[allow(deprecated, reason = "as for `retype`")]
pub(super) unsafe fn set_data(object: VALUE, data: *mut c_void) {
    // SAFETY: this is what assigning to `RTYPEDDATA_DATA` does.
    unsafe { (*(object as *mut rb_sys::RTypedData)).data = data }
}

pub(super) fn init(ruby: &Ruby) {
    LazyId::force(&FREE, ruby);
}
