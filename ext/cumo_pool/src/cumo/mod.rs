//! What is known of Cumo's loaded library: its import slots, the functions that it exports, and its types.

mod library;

pub use library::{Library, load_count};

use crate::vm::{objects, types::DataType};
use magnus::rb_sys::AsRawValue;
use magnus::{Ruby, Value};
use std::ffi::{c_uint, c_void};
use std::sync::OnceLock;

pub struct Cumo {
    /// These two are the CUDA runtime's, and missing where that is linked statically.
    pub cuda_free: Option<unsafe extern "C" fn(*mut c_void) -> c_uint>,
    synchronize: Option<unsafe extern "C" fn() -> c_uint>,
    /// From Cumo 0.10.
    stream: Option<unsafe extern "C" fn() -> usize>,
    pointer: Option<unsafe extern "C" fn(rb_sys::VALUE) -> u64>,
}

static CUMO: OnceLock<Cumo> = OnceLock::new();

/// Asks the loader, because naming a constant of Cumo's could autoload it.
pub fn find() -> Option<(Library, &'static Cumo)> {
    let library = Library::exporting(c"cumo_cuda_runtime_malloc")?;
    // SAFETY: the signatures are those of the CUDA runtime and of Cumo's headers.
    let cumo = CUMO.get_or_init(|| unsafe {
        Cumo {
            cuda_free: library.import(c"cudaFree"),
            synchronize: library.import(c"cudaDeviceSynchronize"),
            stream: library.import(c"cumo_cuda_stream"),
            pointer: library.import(c"cumo_na_get_pointer"),
        }
    });
    Some((library, cumo))
}

/// Nothing before `find` has found it.
#[inline]
pub fn get() -> Option<&'static Cumo> {
    CUMO.get()
}

/// The handle of the thread's current stream.
#[inline]
pub fn stream(_gvl: &Ruby) -> usize {
    // SAFETY: the GVL is held, and it only reads a variable of the thread.
    get().and_then(|cumo| cumo.stream).map_or(0, |stream| unsafe { stream() })
}

/// The start of an array's memory, or of a view's base's. Zero if it has none, or is no array.
#[inline]
pub fn block_of(object: Value) -> u64 {
    let pointer = get().and_then(|cumo| cumo.pointer).filter(|_| objects::data_type(object).is_some_and(is_array));
    // SAFETY: the GVL is held, and for an array it neither allocates nor raises.
    pointer.map_or(0, |pointer| unsafe { pointer(object.as_raw()) })
}

/// Says whether all work on the current device is done.
pub fn wait_for_device(_gvl: &Ruby) -> bool {
    // SAFETY: it takes no arguments, and Cumo calls it with the GVL too.
    get().and_then(|cumo| cumo.synchronize).is_some_and(|synchronize| unsafe { synchronize() } == 0)
}

/// Views count as arrays.
pub fn is_array(data_type: &DataType) -> bool {
    data_type.root().name() == b"Cumo::NArray"
}

pub fn is_view(data_type: &DataType) -> bool {
    data_type.name() == b"Cumo::NArrayView"
}
