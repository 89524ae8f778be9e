//! The gem's pool behind `bench/native/peer.h`: the same `Runtime` calls that Cumo's hooks
//! make, with device memory as the source.

use cumo_pool_core::allocator::{Allocator, Request};
use cumo_pool_core::base::{Error, Kind, Limit, Owner, StreamHandle};
use cumo_pool_core::runtime::{Runtime, Settings};
use cumo_pool_core::source::Backend;
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

/// Null, or a box that lives until the next `peer_reset`.
static RUNTIME: AtomicPtr<Runtime> = AtomicPtr::new(ptr::null_mut());

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

#[repr(C)]
pub struct PeerCounters {
    peak_reserved_bytes: u64,
    driver_calls: i64,
}

#[cold]
fn remember(error: Error) {
    LAST_ERROR.set(CString::new(error.to_string()).unwrap_or_default());
}

#[inline]
fn runtime() -> &'static Runtime {
    // SAFETY: the pointer is null or a live box, and `peer_reset` never overlaps another call.
    unsafe { RUNTIME.load(Ordering::Acquire).as_ref() }.expect("the harness resets a pool before it uses it")
}

/// The loads stand for Cumo's arrays. Only the thread test has streams, and it stands for native callers.
#[inline]
fn owner(stream: usize) -> Owner {
    if stream == 0 { Owner::Cumo } else { Owner::Native }
}

fn start(limit: u64) -> Result<Runtime, Error> {
    let mut settings = Settings::from_env()?;
    settings.backend = Some(Backend::Cuda);
    settings.kind = Kind::Device;
    settings.set_limit(Limit::Bytes(limit));
    Runtime::new(settings.into())
}

/// # Safety
///
/// No other call into this library may be running.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn peer_reset(limit: u64) -> bool {
    let old = RUNTIME.swap(ptr::null_mut(), Ordering::AcqRel);
    if !old.is_null() {
        // SAFETY: it came from `Box::into_raw` below, and nothing else is using it.
        let released = unsafe { Box::from_raw(old) }.caches.empty_all();
        if released.map_err(remember).is_err() {
            return false;
        }
    }
    start(limit).map(|new| RUNTIME.store(Box::into_raw(Box::new(new)), Ordering::Release)).map_err(remember).is_ok()
}

#[unsafe(no_mangle)]
pub extern "C" fn peer_allocate(size: u64, stream: usize) -> u64 {
    let request = Request::new(size, owner(stream)).on(StreamHandle(stream));
    if request.owner == Owner::Cumo
        && let Some(address) = runtime().try_allocate_array(&request)
    {
        return address;
    }
    runtime().allocate(None, request).map_err(remember).map_or(0, |block| block.address)
}

#[unsafe(no_mangle)]
pub extern "C" fn peer_free(address: u64, _size: u64, stream: usize) -> bool {
    let freed = match owner(stream) {
        Owner::Cumo if runtime().try_free_array(address) => return true,
        Owner::Cumo => runtime().free_array(address),
        owner => runtime().defaults.free(address, owner).map(drop),
    };
    freed.map_err(remember).is_ok()
}

#[unsafe(no_mangle)]
pub extern "C" fn peer_counters(counters: &mut PeerCounters) {
    let stats = runtime().defaults.pools()[0].stats();
    counters.peak_reserved_bytes = stats.peak_reserved_bytes;
    counters.driver_calls = (stats.driver_allocations + stats.driver_frees).cast_signed();
}

#[unsafe(no_mangle)]
pub extern "C" fn peer_error() -> *const c_char {
    LAST_ERROR.with_borrow(|message| message.as_ptr())
}

/// The pool under test is the checkout's, whatever number it carries.
#[unsafe(no_mangle)]
pub extern "C" fn peer_version() -> *const c_char {
    c"(this checkout)".as_ptr()
}
