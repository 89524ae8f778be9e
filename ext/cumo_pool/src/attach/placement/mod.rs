//! Keeping host reads from costing page faults, wherever Cumo touches managed memory in place.
//!
//! A page that the host touches leaves the card, and where that keeps happening, the driver slows each fault that
//! brings it back to about 200 µs. Cumo waits for the device just before it touches an array, and that wait
//! shows which blocks these are: the method's receiver, and its result. A wait teaches nothing if it is for a copy by
//! the driver, or for Cumo's error flag.
//!
//! The line that made such a block gets its next ones in segments of their own. The smallest live on the host, where
//! the card has them mapped, and so does the index of a mask, of which a kernel reads each element once. The others are
//! prefetched to the card as they are handed out.

#[forbid(unsafe_code)]
mod origins;

use crate::cumo::{self, Library};
use crate::ruby::process;
use crate::vm::{self, frames};
use cumo_pool_core::allocator::{Request, Residence};
use cumo_pool_core::base::size::KIB;
use magnus::prelude::*;
use magnus::rb_sys::{AsRawValue, FromRawValue};
use magnus::{RClass, RModule, Ruby, Value};
use origins::{BlockOrigin, HostUse};
use rb_sys::VALUE;
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

/// Up to here, a kernel that reads a block across the bus on every processor loses under 10 µs.
const MOST_ON_HOST: u64 = 4 * KIB;

/// A larger block shares hardly any of its pages, and its faults are few beside the read.
const MOST_BYTES: u64 = 256 * KIB;

const MASK: &str = "Bit";

/// Kernels fill these with an atomic for each bit or count, which takes a microsecond across the bus.
const FILLED_BY_ATOMICS: [&str; 3] = [MASK, "UInt32", "UInt64"];

struct Watching {
    /// Waits, and then reads a flag in pinned memory, which a kernel sets for a division by zero and the like.
    read_flag: Option<unsafe extern "C" fn(*mut c_int) -> bool>,
    atomic_classes: Vec<VALUE>,
    mask_class: Option<VALUE>,
}

static WATCHING: OnceLock<Watching> = OnceLock::new();

// Ractors may mix these up, which only spoils a guess.
/// The latest small blocks, each with the operation that asked for it. A reduction makes a few.
static LATEST: [[AtomicU64; 2]; 4] = [const { [AtomicU64::new(0), AtomicU64::new(0)] }; 4];
static MADE_COUNT: AtomicUsize = AtomicUsize::new(0);
/// The method in which the latest one got its memory.
static ALLOCATE: AtomicU64 = AtomicU64::new(0);
/// The receiver of the latest wait since then. `each` waits for every element.
static RECEIVER: AtomicU64 = AtomicU64::new(0);
/// Whether that was not the first wait for this receiver.
static IS_REPEATED: AtomicBool = AtomicBool::new(false);
/// The block that the latest wait was for.
static AWAITED: AtomicU64 = AtomicU64::new(0);
/// Whether its method made that block, which is otherwise the receiver's.
static IS_AWAITED_NEW: AtomicBool = AtomicBool::new(false);

/// Without the hook, every block stays on the card, as in Cumo's own pool.
pub fn install(ruby: &Ruby, library: &Library) -> Option<()> {
    let namespace: RModule = ruby.class_object().const_get("Cumo").ok()?;
    let class = |name| {
        let class = namespace.const_get::<_, RClass>(name).ok()?;
        // This keeps compaction from moving it.
        ruby.gc_register_mark_object(class);
        Some(class.as_raw())
    };
    let (atomic_classes, mask_class) = (FILLED_BY_ATOMICS.into_iter().filter_map(class).collect(), class(MASK));
    // SAFETY: the signatures are those of Cumo's and CUDA's headers, and each hook has that of its import.
    unsafe {
        let read_flag = library.import(c"cumo_cuda_runtime_error_flag_get");
        WATCHING.set(Watching { read_flag, atomic_classes, mask_class }).ok()?;
        library.rebind(&[("cumo_cuda_runtime_error_flag_get", read_flag.and(Some(wait_for_flag as *const ()))?)]).ok()
    }
}

/// Places a request that Cumo is making right now. Pass what it gives to [`allocated`].
#[inline]
pub fn choose(ruby: &Ruby, request: &mut Request) -> Option<BlockOrigin> {
    let watching = WATCHING.get().filter(|_| (1..=MOST_BYTES).contains(&request.size))?;
    let (origin, [allocate, operation]) = BlockOrigin::here(ruby, request.size);
    ALLOCATE.store(allocate, Relaxed);
    RECEIVER.store(0, Relaxed);
    MADE_COUNT.store(MADE_COUNT.load(Relaxed).wrapping_add(1), Relaxed);
    latest()[1].store(operation, Relaxed);
    if let Some(host_use) = origin.take_use() {
        // An array gets its memory in a method of its own class.
        let takes_atomics = host_use != HostUse::Answers
            && frames::current_method(ruby).is_some_and(|(_, class)| watching.atomic_classes.contains(&class));
        let stays = (request.size <= MOST_ON_HOST || host_use == HostUse::Indexes) && !takes_atomics;
        request.residence = if stays { Residence::Host } else { Residence::Both };
    }
    Some(origin)
}

#[inline]
fn latest() -> &'static [AtomicU64; 2] {
    &LATEST[MADE_COUNT.load(Relaxed) % LATEST.len()]
}

#[inline]
pub fn allocated(request: &Request, address: u64, origin: BlockOrigin) {
    latest()[0].store(address, Relaxed);
    origin.made(address);
    if request.residence == Residence::Both {
        let fetch = || process::started().inspect(|it| it.machine.fetch_to_card(address, request.size));
        _ = catch_unwind(AssertUnwindSafe(fetch));
    }
}

/// The driver has read this block, and so its pages have not moved.
pub fn read_by_driver(address: u64, length: u64) {
    if length > MOST_ON_HOST {
        origins::set_use(address, None);
    }
}

/// A wait in order to fill a block from the host teaches nothing, as the card is likely to be its reader. Says whether
/// this block was awaited and is new. An array that is filled again and again may have its page on the host.
#[inline]
pub fn take_wait_for_write(address: u64) -> bool {
    let is_awaited = address == AWAITED.load(Relaxed);
    if is_awaited {
        take_back_wait(address);
    }
    is_awaited && IS_AWAITED_NEW.load(Relaxed)
}

fn take_back_wait(address: u64) {
    AWAITED.store(0, Relaxed);
    RECEIVER.store(0, Relaxed);
    origins::set_use(address, None);
}

fn receiver(_gvl: &Ruby) -> VALUE {
    // SAFETY: Cumo waits and copies in its methods, so there is a frame.
    unsafe { rb_sys::rb_current_receiver() }
}

/// Call it before Cumo waits for the whole device.
pub fn waiting() {
    let Some((watching, ruby)) = WATCHING.get().zip(vm::ruby_if_usable()) else { return };
    let receiver = receiver(&ruby);
    let is_repeated = RECEIVER.load(Relaxed) == receiver;
    IS_REPEATED.store(is_repeated, Relaxed);
    if !is_repeated {
        RECEIVER.store(receiver, Relaxed);
        // SAFETY: a receiver is live.
        let (array, class) = unsafe { (Value::from_raw(receiver), rb_sys::rb_obj_class(receiver)) };
        let address = vm::objects::data_type(array).is_some_and(cumo::is_array).then(|| cumo::block_of(array));
        note_wait(&ruby, address, if Some(class) == watching.mask_class { HostUse::Indexes } else { HostUse::Reads });
    }
}

/// Call it before the driver copies from a block. If the method has waited only once, that was for this copy, and the
/// host has touched nothing. If it waited before, it worked the answer out on the host, as `any?` does for a small mask.
pub fn copying(from: u64) {
    if vm::ruby_if_usable().map(|ruby| receiver(&ruby)) == Some(RECEIVER.load(Relaxed)) {
        let host_use = IS_REPEATED.load(Relaxed).then_some(HostUse::Answers);
        if host_use.is_none() {
            take_back_wait(AWAITED.load(Relaxed));
        }
        origins::set_use(from, host_use);
        // A further read of the same array is not a second wait of this method's.
        RECEIVER.store(0, Relaxed);
    }
    forget_latest();
}

/// `cumo_cuda_runtime_error_flag_get`. It may raise, while this frame owns nothing.
unsafe extern "C" fn wait_for_flag(flag: *mut c_int) -> bool {
    // Its wait passes for a repeated one.
    RECEIVER.store(vm::ruby_if_usable().map_or(0, |ruby| receiver(&ruby)), Relaxed);
    forget_latest();
    // SAFETY: both were set before the hook was installed, and this is the call that Cumo asked for.
    let is_set = unsafe { WATCHING.get().and_then(|it| it.read_flag).unwrap_unchecked()(flag) };
    RECEIVER.store(0, Relaxed);
    is_set
}

/// The method has its answer without touching these blocks. So a later wait in it, or in its next call, is not for them.
fn forget_latest() {
    LATEST.iter().for_each(|[_, operation]| operation.store(u64::MAX, Relaxed));
}

fn note_wait(ruby: &Ruby, receiver: Option<u64>, use_of_results: HostUse) {
    let [method] = frames::innermost(ruby);
    // `allocate` waits only to finish putting a scalar on the card. Other methods take memory too, but as scratch.
    if method == ALLOCATE.load(Relaxed) {
        let newest = latest()[0].load(Relaxed);
        if receiver == Some(newest) {
            return RECEIVER.store(0, Relaxed);
        }
        // The host is about to fill the indices of a view, as for a flattened transpose.
        if latest()[1].load(Relaxed) != u64::MAX {
            origins::set_use(newest, Some(HostUse::Indexes));
        }
    }
    IS_AWAITED_NEW.store(receiver.is_none(), Relaxed);
    let made_here =
        |[address, operation]: &[AtomicU64; 2]| (operation.load(Relaxed) == method).then(|| address.load(Relaxed));
    AWAITED.store(receiver.or_else(|| made_here(latest())).unwrap_or(0), Relaxed);
    receiver.into_iter().for_each(|address| origins::set_use(address, Some(HostUse::Reads)));
    LATEST.iter().filter_map(made_here).for_each(|address| origins::set_use(address, Some(use_of_results)));
}
