//! Keeping host reads from costing page faults, on a Cumo that reads managed memory in place.
//!
//! A page that the host touches leaves the card, and the fault that brings it back takes about 200 µs. Cumo waits
//! for the device just before it touches an array, so that wait shows which blocks these are: the method's
//! receiver, and its result. Two things follow.
//!
//! - The place in the program that made such a block gets its next tiny ones on the host, where they never move.
//! - A page that has left the card is fetched back when a new block lands on it, which takes about 25 µs.

#[forbid(unsafe_code)]
mod origins;
#[forbid(unsafe_code)]
mod pages;

use crate::cumo::{self, Library};
use crate::ruby::process;
use crate::vm::types::DataType;
use crate::vm::{self, frames};
use cumo_pool_core::allocator::Request;
use cumo_pool_core::base::size::GRAIN;
use magnus::prelude::*;
use magnus::rb_sys::AsRawValue;
use magnus::{RClass, RModule, Ruby};
use origins::BlockOrigin;
use rb_sys::VALUE;
use std::ffi::c_uint;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Kernels fill these with an atomic for each bit or count, which takes a microsecond across the bus.
const FILLED_BY_ATOMICS: [&str; 3] = ["Bit", "UInt32", "UInt64"];

struct Watching {
    synchronize: unsafe extern "C" fn() -> c_uint,
    /// The start of an array's memory, or of a view's base's. It allocates nothing.
    address_of: unsafe extern "C" fn(VALUE) -> u64,
    card_only: Vec<VALUE>,
}

static WATCHING: OnceLock<Watching> = OnceLock::new();

// Ractors may mix these up, which only spoils a guess.
/// The latest block, and the method that asked for it.
static LATEST: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
/// The receiver's address at the latest wait since then. `each` waits for every element.
static LAST_TOUCHED: AtomicU64 = AtomicU64::new(0);

/// Without the hook, every block stays on the card, as in Cumo's own pool.
pub fn install(ruby: &Ruby, library: &Library) -> Option<()> {
    let namespace: RModule = ruby.class_object().const_get("Cumo").ok()?;
    let classes = FILLED_BY_ATOMICS.into_iter().filter_map(|name| namespace.const_get::<_, RClass>(name).ok());
    // Registering keeps compaction from moving them.
    let card_only = classes.inspect(|&class| ruby.gc_register_mark_object(class)).map(AsRawValue::as_raw).collect();
    pages::init();
    // SAFETY: the signature is that of Cumo's headers, and the hook has that of its import.
    unsafe {
        let address_of = library.import(c"cumo_na_get_pointer")?;
        WATCHING.set(Watching { synchronize: cumo::get()?.synchronize?, address_of, card_only }).ok()?;
        library.rebind(&[("cudaDeviceSynchronize", synchronize as *const ())]).ok()
    }
}

/// Places a request that Cumo is making right now. Pass what it gives to [`allocated`].
#[inline]
pub fn choose(ruby: &Ruby, request: &mut Request) -> Option<BlockOrigin> {
    let watching = WATCHING.get().filter(|_| request.size <= GRAIN)?;
    let origin = BlockOrigin::here(ruby, request.size);
    // An array gets its memory in a method of its own class.
    request.for_host =
        origin.is_read() && frames::current_method(ruby).is_some_and(|(_, class)| !watching.card_only.contains(&class));
    Some(origin)
}

#[inline]
pub fn allocated(ruby: &Ruby, request: &Request, address: u64, origin: Option<BlockOrigin>) {
    if WATCHING.get().is_none() || address == 0 {
        return;
    }
    let [_allocate, method] = frames::innermost(ruby);
    LATEST[0].store(address, Relaxed);
    LATEST[1].store(method, Relaxed);
    LAST_TOUCHED.store(0, Relaxed);
    origin.inspect(|origin| origin.made(address));
    if pages::may_be_away(address, request.size) {
        fetch_back(address, request);
    }
}

#[cold]
fn fetch_back(address: u64, request: &Request) {
    pages::set_away(address, request.size, false);
    let fetch =
        || process::started().inspect(|runtime| runtime.machine.fetch_to_card(address, request.size, request.stream));
    _ = catch_unwind(AssertUnwindSafe(fetch));
}

/// The driver has done the copy that the latest wait was for, and so no page has moved.
pub fn copied_by_driver(address: u64, size: u64) {
    pages::set_away(address, size, false);
}

/// The host is filling this block, and the card is likely to be its reader, perhaps for the whole run.
#[inline]
pub fn written_by_host(address: u64) {
    if address == LAST_TOUCHED.load(Relaxed) {
        origins::set_read(address, false);
    }
}

/// `cudaDeviceSynchronize`.
unsafe extern "C" fn synchronize() -> c_uint {
    // SAFETY: it was set before the hook was installed.
    let watching = unsafe { WATCHING.get().unwrap_unchecked() };
    if let Some(ruby) = vm::ruby_if_usable().filter(|ruby| frames::current_method(ruby).is_some()) {
        // SAFETY: the GVL is held, inside a method. Cumo's function raises only for an array that a scope has
        // freed, as the method is about to, and this frame owns nothing.
        let receiver = unsafe {
            let receiver = rb_sys::rb_current_receiver();
            DataType::of(receiver).is_some_and(cumo::is_array).then(|| (watching.address_of)(receiver))
        };
        _ = catch_unwind(AssertUnwindSafe(|| note_wait(&ruby, receiver)));
    }
    // SAFETY: this is the call that Cumo asked for.
    unsafe { (watching.synchronize)() }
}

fn note_wait(ruby: &Ruby, receiver: Option<u64>) {
    let [method] = frames::innermost(ruby);
    let result = (LATEST[1].load(Relaxed) == method).then(|| LATEST[0].load(Relaxed));
    let first = receiver.filter(|&address| address != 0).or(result);
    if first.is_none_or(|address| LAST_TOUCHED.swap(address, Relaxed) == address) {
        return;
    }
    let pools = process::started().map_or(&[][..], |runtime| runtime.defaults.pools());
    for address in first.into_iter().chain(result) {
        origins::set_read(address, true);
        if let Some((block, _)) = pools.iter().find_map(|pool| pool.block_around(address)) {
            pages::set_away(block.address, block.size, true);
        }
    }
}
