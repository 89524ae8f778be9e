//! Looking at objects as the GC does, with no method call. Ruby exports these functions for its own
//! `objspace` library, and declares them in no public header.

use super::types::{self, DataType};
use super::{Capability, Checked, expect, fibers, hashes, private};
use magnus::rb_sys::{AsRawValue, protect};
use magnus::{Ruby, Value};
use rb_sys::ruby_fl_type::RUBY_FL_FREEZE;
use rb_sys::ruby_value_type::*;
use rb_sys::{ID, VALUE, st_data_t, st_retval};
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::marker::PhantomData;
use std::sync::OnceLock;

type Visit = unsafe extern "C" fn(VALUE, *mut c_void);
pub(super) type VisitRoot = unsafe extern "C" fn(*const c_char, VALUE, *mut c_void);

pub(super) struct Objspace {
    references: unsafe extern "C" fn(VALUE, Visit, *mut c_void),
    pub roots: unsafe extern "C" fn(VisitRoot, *mut c_void),
    /// From Ruby 3.4 it says whether an object is dead, and before that whether it is alive.
    liveness: unsafe extern "C" fn(VALUE) -> c_int,
    /// Ruby 3.1 expects the caller of a listing to enter and leave the VM lock.
    vm_lock: Option<[unsafe extern "C" fn(*mut c_uint); 2]>,
    /// A hidden object that lasts for ever, and refers to one other.
    anchor: VALUE,
}

static OBJSPACE: OnceLock<Objspace> = OnceLock::new();
static ANCHOR: DataType = DataType::new(c"CumoPool anchor").marked_by(mark_anchor, None);

pub(super) unsafe extern "C" fn mark_anchor(_: *mut c_void) {
    // SAFETY: Ruby is marking.
    unsafe { rb_sys::rb_gc_mark(rb_sys::rb_cObject) };
}

/// The kinds of internal object that hold a closure's or an iterator's variables, and no code: an environment,
/// special variables, a C block and its memo. The kind is in the four bits above the common flags.
const VARIABLE_HOLDERS: [VALUE; 4] = [0, 2, 4, 5];
const KIND_SHIFT: u32 = 12;

/// `RUBY_FL_SHAREABLE`, which the bindings lack: the object and all that it reaches are frozen.
const SHAREABLE: VALUE = 1 << 8;

/// Proof that no Ractor can collect, sweep or move anything.
pub struct StillHeap<'a> {
    ruby: &'a Ruby,
    pub(super) objspace: &'static Objspace,
}

/// An object that lives at least as long as the heap is still.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Live<'heap>(pub(super) VALUE, PhantomData<&'heap ()>);

/// How an object keeps others.
#[derive(Clone, Copy)]
pub enum Keeping {
    /// It keeps nothing that can change: a number, a bare String, code, a class, or anything deeply frozen.
    Closed,
    /// In elements, entries, members or instance variables.
    Plain,
    Native(&'static DataType),
    /// It is Ruby's own and has no class, like a closure's variables.
    Hidden,
}

/// Runs `work`, which must neither make a Ruby object nor call a method, under Ruby's VM lock.
/// Another Ractor may sweep at any other time. Ruby lends the lock only to the callback of a listing.
pub fn while_still<T>(ruby: &Ruby, work: impl FnOnce(&StillHeap) -> T) -> Option<T> {
    let objspace = OBJSPACE.get().filter(|_| Capability::Scopes.is_on())?;
    StillHeap { ruby, objspace }.run(work)
}

impl StillHeap<'_> {
    fn run<T>(&self, work: impl FnOnce(&StillHeap) -> T) -> Option<T> {
        let (mut work, mut result, mut level) = (Some(work), None, 0);
        // SAFETY: the GVL is held, the lock is left as it was entered, and the anchor lasts for ever.
        unsafe {
            self.objspace.vm_lock.inspect(|[enter, _]| enter(&mut level));
            self.list(self.objspace.anchor, |_| result = work.take().map(|work| work(self)).or(result.take()));
            self.objspace.vm_lock.inspect(|[_, leave]| leave(&mut level));
        }
        result
    }

    /// Nothing for a value that is no object, such as nil or a small Integer.
    pub fn live(&self, value: Value) -> Option<Live<'_>> {
        Live::new(value.as_raw())
    }

    /// Nothing for an object that a collection has found dead. One that a lazy sweep has yet to reach looks
    /// whole, but what it refers to may be gone.
    ///
    /// # Safety
    /// `slot` is a slot of the heap.
    pub(super) unsafe fn if_alive(&self, slot: VALUE) -> Option<Live<'_>> {
        // SAFETY: the caller's promise.
        let is_alive = || unsafe {
            !matches!(rb_sys::RB_BUILTIN_TYPE(slot), RUBY_T_NONE | RUBY_T_ZOMBIE | RUBY_T_MOVED)
                && ((self.objspace.liveness)(slot) as u8 != 0) != cfg!(ruby_gte_3_4)
        };
        Live::new(slot).filter(|_| is_alive())
    }

    /// # Safety
    /// `object` is live.
    unsafe fn list<F: FnMut(VALUE)>(&self, object: VALUE, mut each: F) {
        unsafe extern "C" fn call<F: FnMut(VALUE)>(reference: VALUE, each: *mut c_void) {
            // SAFETY: `each` is the closure below, which outlives the call.
            unsafe { (*each.cast::<F>())(reference) }
        }

        // SAFETY: the GVL is held, and the call raises nothing.
        unsafe { (self.objspace.references)(object, call::<F>, (&raw mut each).cast()) }
    }

    /// All that the GC would mark from `object`, its class and Ruby's internal objects included.
    pub fn each_marked<'heap>(&'heap self, object: Live<'heap>, mut each: impl FnMut(Live<'heap>)) {
        // SAFETY: it is live, and Ruby lists only slots. A stack may still name a dead one.
        unsafe { self.list(object.0, |reference| self.if_alive(reference).map_or((), &mut each)) }
    }

    /// What a program can get out of an Array, a Hash or a Struct. Any other object has no contents.
    #[inline]
    pub fn each_content<'heap>(&'heap self, object: Live<'heap>, mut each: impl FnMut(Live<'heap>)) {
        let meet = |reference| Live::new(reference).map_or((), &mut each);
        // SAFETY: the object is live and of the type matched, and nothing can change or move it meanwhile.
        unsafe {
            match object.builtin_type() {
                // The GC would mark all of an Array that this one was sliced from.
                RUBY_T_ARRAY => {
                    let elements = rb_sys::RARRAY_CONST_PTR(object.0);
                    (0..rb_sys::RARRAY_LEN(object.0) as usize).map(|index| *elements.add(index)).for_each(meet);
                }
                RUBY_T_HASH if hashes::each_reference(object.0, meet) => {}
                RUBY_T_HASH | RUBY_T_STRUCT => self.each_marked(object, each),
                _ => {}
            }
        }
    }

    pub fn each_variable<'heap, F: FnMut(Live<'heap>)>(&'heap self, object: Live<'heap>, mut each: F) {
        unsafe extern "C" fn call<'heap, F: FnMut(Live<'heap>)>(_: ID, value: VALUE, each: st_data_t) -> c_int {
            // SAFETY: `each` is the closure below, which outlives the call.
            Live::new(value).into_iter().for_each(unsafe { &mut *(each as *mut F) });
            st_retval::ST_CONTINUE as c_int
        }

        if object.builtin_type() != RUBY_T_IMEMO {
            // SAFETY: the object is live, and the call raises nothing.
            unsafe { rb_sys::rb_ivar_foreach(object.0, Some(call::<F>), (&raw mut each) as st_data_t) };
        }
    }

    /// Whether it is the running Thread or Fiber.
    pub fn is_running(&self, object: Live) -> bool {
        object.native().is_some_and(|(_, data)| fibers::is_running(self.ruby, data))
    }
}

impl Live<'_> {
    #[inline]
    fn new(value: VALUE) -> Option<Self> {
        (!rb_sys::SPECIAL_CONST_P(value)).then_some(Self(value, PhantomData))
    }

    #[inline]
    fn header(&self) -> &rb_sys::RBasic {
        // SAFETY: every object starts with one.
        unsafe { &*(self.0 as *const rb_sys::RBasic) }
    }

    #[inline]
    fn builtin_type(self) -> rb_sys::ruby_value_type {
        // SAFETY: it is live.
        unsafe { rb_sys::RB_BUILTIN_TYPE(self.0) }
    }

    pub fn is_string(self) -> bool {
        self.builtin_type() == RUBY_T_STRING
    }

    pub fn is_frozen(self) -> bool {
        self.header().flags & RUBY_FL_FREEZE as VALUE != 0
    }

    /// Its type, and the address of its data.
    pub fn native(self) -> Option<(&'static DataType, usize)> {
        // SAFETY: it is live, and typed data if it has a type.
        unsafe { DataType::of(self.0).map(|data_type| (data_type, rb_sys::RTYPEDDATA_GET_DATA(self.0) as usize)) }
    }

    /// The bytes that a native object says it holds.
    pub fn size(self) -> u64 {
        // SAFETY: it is live, and so not finalized.
        self.native().filter(|&(_, data)| data != 0).map_or(0, |(of, data)| unsafe { of.size_of(data) })
    }

    #[inline(always)]
    pub fn keeping(self) -> Keeping {
        let rb_sys::RBasic { flags, klass, .. } = *self.header();
        match self.builtin_type() {
            RUBY_T_STRING | RUBY_T_FILE | RUBY_T_REGEXP | RUBY_T_MATCH if self.has_variables() => Keeping::Plain,
            RUBY_T_IMEMO if VARIABLE_HOLDERS.contains(&(flags >> KIND_SHIFT & 0xf)) => Keeping::Hidden,
            RUBY_T_OBJECT | RUBY_T_ARRAY | RUBY_T_HASH | RUBY_T_STRUCT | RUBY_T_DATA if flags & SHAREABLE == 0 => {
                let otherwise = if klass == 0 { Keeping::Hidden } else { Keeping::Plain };
                self.native().map_or(otherwise, |(data_type, _)| Keeping::Native(data_type))
            }
            _ => Keeping::Closed,
        }
    }

    #[inline(always)]
    fn has_variables(self) -> bool {
        #[cfg(not(ruby_gte_4_0))]
        return self.header().flags & rb_sys::ruby_fl_type::RUBY_FL_EXIVAR as VALUE != 0;
        #[cfg(ruby_gte_4_0)]
        // SAFETY: it is live.
        return unsafe { rb_sys::rb_ivar_count(self.0) } > 0;
    }
}

/// A hidden object of this type, which is never collected and whose data is never read.
pub(super) fn lasting(_gvl: &Ruby, of: &'static DataType) -> Checked<VALUE> {
    // SAFETY: the GVL is held. Ruby calls back only if the data pointer is not null.
    protect(|| unsafe {
        let object = rb_sys::rb_data_typed_object_wrap(0, (&raw const OBJSPACE).cast_mut().cast(), of.as_ptr());
        rb_sys::rb_gc_register_mark_object(object);
        object
    })
    .map_err(|error| error.to_string())
}

pub(super) fn try_out(ruby: &Ruby) -> Checked {
    let liveness = if cfg!(ruby_gte_3_4) { c"rb_objspace_garbage_object_p" } else { c"rb_objspace_markable_object_p" };
    // SAFETY: these are the signatures in every tested Ruby, and the anchor is typed data that lasts.
    let objspace = unsafe {
        let vm_lock = || Ok::<_, String>([private(c"rb_vm_lock_enter_body")?, private(c"rb_vm_lock_leave_body")?]);
        let objspace = Objspace {
            references: private(c"rb_objspace_reachable_objects_from")?,
            roots: private(c"rb_objspace_reachable_objects_from_root")?,
            liveness: private(liveness)?,
            vm_lock: (!cfg!(ruby_gte_3_2)).then(vm_lock).transpose()?,
            anchor: lasting(ruby, &ANCHOR)?,
        };
        types::try_out(objspace.anchor)?;
        OBJSPACE.get_or_init(|| objspace)
    };
    hashes::try_out(ruby)?;
    // SAFETY: the anchor lasts.
    let is_listed = StillHeap { ruby, objspace }.run(|still| unsafe { still.if_alive(objspace.anchor) }.is_some());
    expect(is_listed.filter(|&is_alive| is_alive), "the listing of references").map(drop)
}
