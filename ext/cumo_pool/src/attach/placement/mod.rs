//! Keeping host reads from costing page faults, on a Cumo that reads managed memory in place.
//!
//! A page that the host touches leaves the card, and the fault that brings it back takes about 200 µs. Small blocks
//! share pages, so each read costs the next kernel one. Cumo waits for the device just before it touches an array,
//! and that wait shows which blocks these are: the method's receiver, and its result.
//!
//! The line that made such a block gets its next ones in a segment on the host, which the card has mapped. No
//! kernel ever faults there.

#[forbid(unsafe_code)]
mod origins;

use crate::cumo::{self, Library};
use crate::ruby::process;
use crate::vm::types::DataType;
use crate::vm::{self, frames};
use cumo_pool_core::allocator::Request;
use cumo_pool_core::base::size::KIB;
use magnus::prelude::*;
use magnus::rb_sys::AsRawValue;
use magnus::{RClass, RModule, Ruby};
use origins::BlockOrigin;
use rb_sys::VALUE;
use std::ffi::c_uint;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Up to here, a kernel that reads a block across the bus on every processor loses under 10 µs.
const MOST_BYTES: u64 = 4 * KIB;

/// Kernels fill these with an atomic for each bit or count, which takes a microsecond across the bus. So their page
/// visits the card for that, unless the block is one word.
const FILLED_BY_ATOMICS: [&str; 3] = ["Bit", "UInt32", "UInt64"];
const WORD_BYTES: u64 = 4;

struct Watching {
    synchronize: unsafe extern "C" fn() -> c_uint,
    /// The start of an array's memory, or of a view's base's. It allocates nothing.
    address_of: unsafe extern "C" fn(VALUE) -> u64,
    atomic_classes: Vec<VALUE>,
}

static WATCHING: OnceLock<Watching> = OnceLock::new();

// Ractors may mix these up, which only spoils a guess.
/// The latest small block, and the two methods that asked for it: `allocate`, and Cumo's operation.
static LATEST: [AtomicU64; 3] = [const { AtomicU64::new(0) }; 3];
/// The block that the latest wait was for.
static AWAITED: AtomicU64 = AtomicU64::new(0);

/// Without the hook, every block stays on the card, as in Cumo's own pool.
pub fn install(ruby: &Ruby, library: &Library) -> Option<()> {
    let namespace: RModule = ruby.class_object().const_get("Cumo").ok()?;
    let classes = FILLED_BY_ATOMICS.into_iter().filter_map(|name| namespace.const_get::<_, RClass>(name).ok());
    // Registering keeps compaction from moving them.
    let atomic_classes =
        classes.inspect(|&class| ruby.gc_register_mark_object(class)).map(AsRawValue::as_raw).collect();
    // SAFETY: the signature is that of Cumo's headers, and the hook has that of its import.
    unsafe {
        let address_of = library.import(c"cumo_na_get_pointer")?;
        WATCHING.set(Watching { synchronize: cumo::get()?.synchronize?, address_of, atomic_classes }).ok()?;
        library.rebind(&[("cudaDeviceSynchronize", synchronize as *const ())]).ok()
    }
}

/// Places a request that Cumo is making right now. Pass what it gives to [`allocated`].
#[inline]
pub fn choose(ruby: &Ruby, request: &mut Request) -> Option<BlockOrigin> {
    WATCHING.get().filter(|_| (1..=MOST_BYTES).contains(&request.size))?;
    let (origin, [allocate, operation]) = BlockOrigin::here(ruby, request.size);
    LATEST[1].store(allocate, Relaxed);
    LATEST[2].store(operation, Relaxed);
    request.for_host = origin.is_read();
    Some(origin)
}

#[inline]
pub fn allocated(ruby: &Ruby, request: &Request, address: u64, origin: BlockOrigin) {
    LATEST[0].store(address, Relaxed);
    origin.made(address);
    // An array gets its memory in a method of its own class.
    let takes_atomics = |watching: &Watching| {
        frames::current_method(ruby).is_some_and(|(_, class)| watching.atomic_classes.contains(&class))
    };
    if request.for_host && request.size > WORD_BYTES && WATCHING.get().is_some_and(takes_atomics) {
        let lend = || process::started().inspect(|it| it.machine.lend_to_card(address, request.size, request.stream));
        _ = catch_unwind(AssertUnwindSafe(lend));
    }
}

/// Whether Cumo has just waited in order to fill this block from the host. If so, the card is likely to be its
/// reader, perhaps for the whole run, and the wait teaches nothing.
#[inline]
pub fn take_wait_for_write(address: u64) -> bool {
    let is_awaited = address == AWAITED.load(Relaxed);
    if is_awaited {
        AWAITED.store(0, Relaxed);
        origins::set_read(address, false);
    }
    is_awaited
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
        note_wait(&ruby, receiver);
    }
    // SAFETY: this is the call that Cumo asked for.
    unsafe { (watching.synchronize)() }
}

fn note_wait(ruby: &Ruby, receiver: Option<u64>) {
    let ([method], [latest, allocate, operation]) =
        (frames::innermost(ruby), LATEST.each_ref().map(|it| it.load(Relaxed)));
    // `allocate` waits only to finish putting a scalar on the card.
    if method != allocate {
        let result = (method == operation).then_some(latest);
        AWAITED.store(receiver.or(result).unwrap_or(0), Relaxed);
        receiver.into_iter().chain(result).for_each(|address| origins::set_read(address, true));
    }
}
