//! What is known of Cumo's loaded library: its import slots, the functions that it exports, and its types.

mod library;

pub use library::{Library, load_count};

use crate::vm::{self, types::DataType};
use magnus::{Error, Ruby};
use std::ffi::{c_uint, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub struct Cumo {
    /// These two are the CUDA runtime's, and missing where that is linked statically.
    pub cuda_free: Option<unsafe extern "C" fn(*mut c_void) -> c_uint>,
    pub synchronize: Option<unsafe extern "C" fn() -> c_uint>,
    /// From Cumo 0.10.
    stream: Option<unsafe extern "C" fn() -> usize>,
    /// From Cumo 0.10, the host reads through pinned memory and never touches an array's pages.
    pub stages_reads: bool,
    /// From Cumo 0.14.
    drop_plans: Option<unsafe extern "C" fn()>,
    /// Whether its memory comes from the gem.
    pub is_attached: AtomicBool,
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
            stages_reads: library.import::<usize>(c"cumo_cuda_runtime_stage_alloc").is_some(),
            drop_plans: library.import(c"cumo_cuda_cufft_drop_plans"),
            is_attached: AtomicBool::new(false),
        }
    });
    Some((library, cumo))
}

/// Nothing before `find` has found it.
#[inline]
pub fn get() -> Option<&'static Cumo> {
    CUMO.get()
}

pub fn is_attached() -> bool {
    get().is_some_and(|cumo| cumo.is_attached.load(Relaxed))
}

pub fn has_streams() -> bool {
    get().is_some_and(|cumo| cumo.stream.is_some())
}

/// The handle of the thread's current stream.
///
/// # Safety
/// The GVL is held. It raises for a stream that was destroyed, so no frame that it leaves may own anything.
#[inline]
pub unsafe fn stream() -> usize {
    // SAFETY: the caller's promise.
    get().and_then(|cumo| cumo.stream).map_or(0, |stream| unsafe { stream() })
}

/// [`stream`], with its exception as the error.
pub fn checked_stream(_gvl: &Ruby) -> Result<usize, Error> {
    let mut handle = 0;
    // SAFETY: the GVL is held, and the closure owns nothing.
    vm::protected(|| handle = unsafe { stream() }).map(|()| handle)
}

/// Says whether all work on the current device is done.
pub fn wait_for_device(_gvl: &Ruby) -> bool {
    // SAFETY: it takes no arguments, and Cumo calls it with the GVL too.
    get().and_then(|cumo| cumo.synchronize).is_some_and(|synchronize| unsafe { synchronize() } == 0)
}

/// Has Cumo drop its FFT plans, where it has a function for that.
pub fn drop_caches(_gvl: &Ruby) -> Result<(), Error> {
    // SAFETY: the GVL is held and no lock is, as when Cumo's own pool calls it.
    get().and_then(|cumo| cumo.drop_plans).map_or(Ok(()), |drop_plans| vm::protected(|| unsafe { drop_plans() }))
}

/// Views count as arrays.
pub fn is_array(data_type: &DataType) -> bool {
    data_type.root().name() == b"Cumo::NArray"
}

/// For the type of an array.
pub fn is_view(data_type: &DataType) -> bool {
    data_type.name().ends_with(b"View")
}
