//! Freeing the memory of watched objects before the GC would.
//!
//! An object to be emptied first gets a type that is not its library's at all. So the check with which Cumo
//! begins every use of an array, or of a view's base, fails from that moment, on every thread.

use super::objects::{self, StillHeap};
use super::types::{self, Callback, DataType};
use super::watchlist::{Key, Watchable, Watcher};
use magnus::rb_sys::{AsRawId, AsRawValue, FromRawValue};
use magnus::value::LazyId;
use magnus::{Error, Ruby, Value};
use rb_sys::{VALUE, rb_data_type_t};
use std::ffi::c_void;
use std::hint::black_box;

/// Objects are freed this many at a time, from the stack, where the GC keeps and pins them.
const BATCH: usize = 32;

static FREE: LazyId = LazyId::new("free");

/// The parent of every freed object's type. Ruby puts the name in its `TypeError`.
static FREED: DataType = DataType::new(c"Cumo array that a CumoPool.scope has freed");

pub(super) fn init(ruby: &Ruby) {
    LazyId::force(&FREE, ruby);
}

/// The types that an object of one original type can be given.
pub(super) struct Subtypes {
    pub original: &'static DataType,
    pub finalizer: Callback,
    pub watched: DataType,
    freed: DataType,
}

impl Subtypes {
    pub fn new(original: &'static DataType, watcher: Callback) -> Option<&'static Self> {
        const DEFAULT_FREE: usize = usize::MAX;
        let finalizer = original.0.function.dfree.filter(|&free| free as usize != DEFAULT_FREE)?;
        let wrap_struct_name = FREED.0.wrap_struct_name;
        let freed = DataType(rb_data_type_t { parent: FREED.as_ptr(), wrap_struct_name, ..original.0 });
        Some(Box::leak(Box::new(Self { original, finalizer, watched: original.subtype().freed_by(watcher), freed })))
    }
}

#[inline]
pub fn is_freed(object: &Watchable) -> bool {
    object.data_type.0.parent == FREED.as_ptr()
}

/// How to free an object that is still alive.
#[derive(Clone, Copy)]
pub enum Release {
    /// Give it the freed type and call its `free`. If that gives false, the function may offer an empty twin,
    /// with which it then trades its data.
    ByMethod(fn(&Ruby, Value) -> Result<Option<Value>, Error>),
    /// It guards its own uses.
    By(fn(&Ruby, Value) -> Result<(), Error>),
}

type Doomed = (VALUE, &'static Subtypes, Release);

/// Frees each object that `next` names and takes it off the list, until `next` gives nothing. Returns the bytes
/// that they held. An error or an interrupt leaves the rest as they were.
pub fn free_each<W: Watcher>(
    ruby: &Ruby,
    mut next: impl FnMut(&mut W) -> Option<(Key, Release)>,
) -> Result<u64, Error> {
    let mut bytes = 0;
    loop {
        let (mut batch, mut count, mut unswept) = ([None; BATCH], 0, Vec::new());
        objects::while_still(ruby, |still| {
            W::with(|watcher| {
                while count < BATCH
                    && let Some((key, release)) = next(watcher)
                {
                    let Some((size, subtypes, object)) = take(still, watcher, key, release) else { continue };
                    bytes += size;
                    match object {
                        Some(object) => (batch[count], count) = (Some((object, subtypes, release)), count + 1),
                        None => unswept.push((key, subtypes)),
                    }
                }
            })
        });
        // No method may be called on a dead object, and a lazy sweep can take until the next collection.
        // SAFETY: their data was taken from them.
        unswept.into_iter().for_each(|(data, subtypes)| unsafe { (subtypes.finalizer)(data as *mut c_void) });
        // SAFETY: the batch keeps them alive and in place.
        unsafe { free_batch::<W>(ruby, &black_box(&batch)[..count]) }?;
        black_box(&batch);
        if count < BATCH {
            return Ok(bytes);
        }
    }
}

/// Gives the object's size and types, and the object unless it is dead. A swept one stays listed, for its finalizer.
fn take<W: Watcher>(
    still: &StillHeap,
    watcher: &mut W,
    key: Key,
    release: Release,
) -> Option<(u64, &'static Subtypes, Option<VALUE>)> {
    let (object, subtypes) = watcher.list().take(still, key)?;
    // SAFETY: the object is whole, and the callbacks of the freed type are the original ones. Nothing can reach
    // a dead object, and Ruby finalizes none whose data is null.
    unsafe {
        let (size, is_alive) = (subtypes.original.size_of(key), still.if_alive(object).is_some());
        if is_alive && matches!(release, Release::ByMethod(_)) {
            types::set_type(object, &subtypes.freed);
        }
        if !is_alive {
            types::set_data(object, 0);
        }
        Some((size, subtypes, is_alive.then_some(object)))
    }
}

/// Guarding each call apart would cost as much as the call.
///
/// # Safety
/// Each object is from `take`, and stays alive and in place.
unsafe fn free_batch<W: Watcher>(ruby: &Ruby, batch: &[Option<Doomed>]) -> Result<(), Error> {
    let (free, mut begun, mut outcome) = (LazyId::get_inner_with(&FREE, ruby).as_raw(), 0, Ok(()));
    // SAFETY: the GVL is held, and an exception skips nothing that needs a drop.
    unsafe {
        let called = super::protected(|| {
            outcome = batch.iter().flatten().try_for_each(|&(object, subtypes, release)| {
                // The compiler does not know that a call may leave by a jump.
                std::ptr::write_volatile(&raw mut begun, begun + 1);
                match release {
                    Release::By(free) => free(ruby, Value::from_raw(object)),
                    Release::ByMethod(_) if rb_sys::TEST(rb_sys::rb_funcallv(object, free, 0, std::ptr::null())) => {
                        Ok(())
                    }
                    Release::ByMethod(twin_of) => twin_of(ruby, Value::from_raw(object))
                        .map(|twin| twin.map_or((), |twin| trade_data::<W>(ruby, object, subtypes, twin))),
                }
            });
        });
        // An interrupt arrives once the memory has gone, so the object that it came with stays freed.
        batch[begun..].iter().flatten().for_each(|&(object, subtypes, _)| types::set_type(object, subtypes.original));
        called.and(outcome)
    }
}

/// Does nothing unless the twin is of the same original type.
///
/// # Safety
/// `object` is live, unlisted, and of one of these types.
unsafe fn trade_data<W: Watcher>(ruby: &Ruby, object: VALUE, subtypes: &Subtypes, twin: Value) {
    let Some(Watchable { data_type, key, .. }) = Watchable::from_value(&twin) else { return };
    if [subtypes.original, &subtypes.watched].iter().any(|&known| std::ptr::eq(known, data_type)) {
        objects::while_still(ruby, |still| W::with(|watcher| watcher.list().unwatch(still, key)));
        // SAFETY: neither is listed now, and the same callbacks suit both.
        unsafe {
            types::set_data(twin.as_raw(), rb_sys::RTYPEDDATA_GET_DATA(object) as Key);
            types::set_data(object, key);
        }
    }
}
