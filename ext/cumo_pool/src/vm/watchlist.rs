//! A weak table of native objects, which costs the GC nothing until one dies.
//!
//! A watched object gets a subtype whose finalizer takes it off the list first. So a listed object's slot always
//! holds that object or its remains. Its own data is never touched.

use super::objects::{self, Live, StillHeap};
use super::release::Subtypes;
use super::types::{self, Callback, DataType};
use magnus::rb_sys::{AsRawValue, FromRawValue};
use magnus::{Ruby, Value};
use rb_sys::VALUE;
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;
use std::ffi::c_void;
use std::sync::OnceLock;

/// An object's data pointer, which compaction leaves alone and its finalizer is given.
pub type Key = usize;

/// The owner of the process's one list. Its lock is taken inside the GC.
pub trait Watcher: Sized + 'static {
    type Note;

    fn with<T>(work: impl FnOnce(&mut Self) -> T) -> T;
    fn list(&mut self) -> &mut Watchlist<Self>;
    /// A watched object that held `bytes` has died.
    fn died(&mut self, note: Self::Note, bytes: u64);
}

struct Watched<Note> {
    object: VALUE,
    subtypes: &'static Subtypes,
    note: Note,
}

pub struct Watchlist<W: Watcher> {
    entries: FxHashMap<Key, Watched<W::Note>>,
    subtypes: FxHashMap<usize, Option<&'static Subtypes>>,
}

static FINALIZER: OnceLock<Callback> = OnceLock::new();

impl<W: Watcher> Default for Watchlist<W> {
    fn default() -> Self {
        Self { entries: FxHashMap::default(), subtypes: FxHashMap::default() }
    }
}

/// A live native object that can be watched.
#[derive(Clone, Copy)]
pub struct Watchable<'a> {
    object: VALUE,
    pub data_type: &'static DataType,
    pub key: Key,
    alive: std::marker::PhantomData<&'a ()>,
}

impl<'a> Watchable<'a> {
    #[inline]
    pub fn from_value(value: &'a Value) -> Option<Self> {
        // SAFETY: a `Value` is live, and typed data if it has a type.
        unsafe {
            let (object, data_type) = (value.as_raw(), DataType::of(value.as_raw())?);
            let key = rb_sys::RTYPEDDATA_GET_DATA(object) as Key;
            // Embedded data follows the header, and moves with it.
            let is_apart = key != 0 && key.wrapping_sub(object as Key) > size_of::<[usize; 5]>();
            is_apart.then_some(Self { object, data_type, key, alive: std::marker::PhantomData })
        }
    }

    pub fn from_live(object: Live<'a>) -> Option<Self> {
        // SAFETY: it lives for `'a`.
        let value = unsafe { Value::from_raw(object.0) };
        Watchable::from_value(&value).map(|it| Self { alive: std::marker::PhantomData, ..it })
    }

    /// In a forked child, it may be on its parent's list only.
    #[inline]
    pub fn is_watched(&self) -> bool {
        self.data_type.0.function.dfree.zip(FINALIZER.get()).is_some_and(|(a, &b)| std::ptr::fn_addr_eq(a, b))
    }
}

impl<W: Watcher> Watchlist<W> {
    /// Says whether it could: without a finalizer, we are not told when an object dies. The object must keep
    /// its data pointer for life.
    pub fn watch(&mut self, object: Watchable, note: W::Note) -> bool {
        let Some(&finalizer) = FINALIZER.get().filter(|_| !object.is_watched()) else { return false };
        let known = self.subtypes.entry(object.data_type.as_ptr().addr());
        let Some(subtypes) = *known.or_insert_with(|| Subtypes::new(object.data_type, finalizer)) else { return false };
        self.entries.insert(object.key, Watched { object: object.object, subtypes, note });
        // SAFETY: the subtype differs only in its finalizer, which now finds the original one.
        unsafe { types::set_type(object.object, &subtypes.watched) };
        true
    }

    /// Takes an object off the list, unless it has been swept and only waits for its finalizer.
    pub fn unwatch(&mut self, still: &StillHeap, key: Key) {
        self.take(still, key);
    }

    pub(super) fn take(&mut self, _: &StillHeap, key: Key) -> Option<(VALUE, &'static Subtypes)> {
        let Entry::Occupied(entry) = self.entries.entry(key) else { return None };
        let Watched { object, subtypes, .. } = *entry.get();
        // SAFETY: a listed object's slot lasts, and it is whole while it is typed data. It had this type before.
        unsafe {
            (rb_sys::RB_BUILTIN_TYPE(object) == rb_sys::ruby_value_type::RUBY_T_DATA).then(|| entry.remove())?;
            types::set_type(object, subtypes.original);
        }
        Some((object, subtypes))
    }

    pub fn note(&mut self, key: Key) -> Option<&mut W::Note> {
        self.entries.get_mut(&key).map(|entry| &mut entry.note)
    }

    pub fn notes(&mut self) -> impl Iterator<Item = &mut W::Note> {
        self.entries.values_mut().map(|entry| &mut entry.note)
    }

    /// The note, and the object unless it is dead.
    pub fn look<'heap>(&mut self, still: &'heap StillHeap, key: Key) -> Option<(&mut W::Note, Option<Live<'heap>>)> {
        // SAFETY: a listed object's slot lasts until its finalizer has run.
        self.entries.get_mut(&key).map(|entry| (&mut entry.note, unsafe { still.if_alive(entry.object) }))
    }
}

/// The object that `find` picks, to hand to Ruby.
pub fn fetch(ruby: &Ruby, find: impl for<'h> FnOnce(&'h StillHeap) -> Option<Live<'h>>) -> Option<Value> {
    // SAFETY: it is alive, and from here the stack keeps it.
    objects::while_still(ruby, |still| find(still).map(|object| unsafe { Value::from_raw(object.0) }))?
}

unsafe extern "C" fn died<W: Watcher>(data: *mut c_void) {
    // A forked child knows nothing of the objects that it inherited, and leaves them be.
    let subtypes = W::with(|watcher| {
        let Watched { subtypes, note, .. } = watcher.list().entries.remove(&(data as Key))?;
        // SAFETY: the original finalizer has yet to run.
        watcher.died(note, unsafe { subtypes.original.size_of(data as Key) });
        Some(subtypes)
    });
    // SAFETY: Ruby has finished with the object that these are the data of.
    subtypes.inspect(|subtypes| unsafe { (subtypes.finalizer)(data) });
}

unsafe extern "C" fn compacted<W: Watcher>(_: *mut c_void) {
    W::with(|watcher| {
        // SAFETY: Ruby is updating references, and a listed object's slot lasts until `died` has run.
        watcher.list().entries.values_mut().for_each(|it| it.object = unsafe { rb_sys::rb_gc_location(it.object) })
    });
}

/// Until this has been called, and without the capability, nothing can be watched.
pub fn start<W: Watcher>(ruby: &Ruby) {
    if super::Capability::Scopes.is_on() {
        static LISTENER: OnceLock<DataType> = OnceLock::new();
        let listener = DataType::new(c"CumoPool watchlist").marked_by(objects::mark_anchor, Some(compacted::<W>));
        if objects::lasting(ruby, LISTENER.get_or_init(|| listener)).is_ok() {
            FINALIZER.get_or_init(|| died::<W>);
        }
    }
}
