//! Keeping host reads from costing page faults, on a Cumo that reads managed memory in place.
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
use crate::vm::types::DataType;
use crate::vm::{self, frames};
use cumo_pool_core::allocator::{Request, Residence};
use cumo_pool_core::base::size::KIB;
use magnus::prelude::*;
use magnus::rb_sys::AsRawValue;
use magnus::{RClass, RModule, Ruby};
use origins::{BlockOrigin, HostUse};
use rb_sys::VALUE;
use std::ffi::{c_int, c_uint, c_void};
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
    synchronize: unsafe extern "C" fn() -> c_uint,
    copy: Option<unsafe extern "C" fn(*mut c_void, *const c_void, usize, c_uint) -> c_uint>,
    /// Waits, and then reads a flag in pinned memory, which a kernel sets for a division by zero and the like.
    read_flag: Option<unsafe extern "C" fn(*mut c_int) -> bool>,
    /// The start of an array's memory, or of a view's base's. It allocates nothing.
    address_of: unsafe extern "C" fn(VALUE) -> u64,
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
        let address_of = library.import(c"cumo_na_get_pointer")?;
        let (copy, read_flag) = (library.import(c"cudaMemcpy"), library.import(c"cumo_cuda_runtime_error_flag_get"));
        let mut hooks = vec![("cudaDeviceSynchronize", synchronize as *const ())];
        hooks.extend(copy.and(Some(("cudaMemcpy", copy_by_driver as *const ()))));
        hooks.extend(read_flag.and(Some(("cumo_cuda_runtime_error_flag_get", wait_for_flag as *const ()))));
        let synchronize = cumo::get()?.synchronize?;
        WATCHING.set(Watching { synchronize, copy, read_flag, address_of, atomic_classes, mask_class }).ok()?;
        library.rebind(&hooks).ok()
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

/// Whether Cumo has just waited in order to fill this block from the host. If so, the card is likely to be its
/// reader, perhaps for the whole run, and the wait teaches nothing.
#[inline]
pub fn take_wait_for_write(address: u64) -> bool {
    let is_awaited = address == AWAITED.load(Relaxed);
    if is_awaited {
        take_back_wait(address);
    }
    is_awaited
}

fn take_back_wait(address: u64) {
    AWAITED.store(0, Relaxed);
    RECEIVER.store(0, Relaxed);
    origins::set_use(address, None);
}

/// `cudaDeviceSynchronize`.
unsafe extern "C" fn synchronize() -> c_uint {
    // SAFETY: it was set before the hook was installed.
    let watching = unsafe { WATCHING.get().unwrap_unchecked() };
    if let Some(ruby) = vm::ruby_if_usable() {
        // SAFETY: the GVL is held, so there is a frame. Cumo's function raises only for an array that a scope has
        // freed, as the method is about to, and this frame owns nothing.
        unsafe {
            let receiver = rb_sys::rb_current_receiver();
            let is_repeated = RECEIVER.load(Relaxed) == receiver;
            IS_REPEATED.store(is_repeated, Relaxed);
            if !is_repeated {
                RECEIVER.store(receiver, Relaxed);
                let address =
                    DataType::of(receiver).is_some_and(cumo::is_array).then(|| (watching.address_of)(receiver));
                let is_mask = address.is_some() && Some(rb_sys::rb_obj_class(receiver)) == watching.mask_class;
                note_wait(&ruby, address, if is_mask { HostUse::Indexes } else { HostUse::Reads });
            }
        }
    }
    // SAFETY: this is the call that Cumo asked for.
    unsafe { (watching.synchronize)() }
}

/// `cudaMemcpy`, with which Cumo fetches an answer. If the method has waited only once, that was for this copy, and the
/// host has touched nothing. If it waited before, it worked the answer out on the host, as `any?` does for a small mask.
unsafe extern "C" fn copy_by_driver(to: *mut c_void, from: *const c_void, length: usize, kind: c_uint) -> c_uint {
    // SAFETY: the GVL is held, so there is a frame.
    let receiver = vm::ruby_if_usable().map(|_| unsafe { rb_sys::rb_current_receiver() });
    if receiver == Some(RECEIVER.load(Relaxed)) {
        let host_use = IS_REPEATED.load(Relaxed).then_some(HostUse::Answers);
        if host_use.is_none() {
            take_back_wait(AWAITED.load(Relaxed));
        }
        origins::set_use(from as u64, host_use);
    }
    forget_latest();
    // SAFETY: both were set before the hook was installed, and this is the call that Cumo asked for.
    unsafe { WATCHING.get().and_then(|it| it.copy).unwrap_unchecked()(to, from, length, kind) }
}

/// `cumo_cuda_runtime_error_flag_get`. It may raise, while this frame owns nothing.
unsafe extern "C" fn wait_for_flag(flag: *mut c_int) -> bool {
    // Its wait passes for a repeated one.
    // SAFETY: the GVL is held, so there is a frame.
    let receiver = vm::ruby_if_usable().map_or(0, |_| unsafe { rb_sys::rb_current_receiver() });
    RECEIVER.store(receiver, Relaxed);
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
    if method == ALLOCATE.load(Relaxed) && receiver == Some(latest()[0].load(Relaxed)) {
        return RECEIVER.store(0, Relaxed);
    }
    let made_here =
        |[address, operation]: &[AtomicU64; 2]| (operation.load(Relaxed) == method).then(|| address.load(Relaxed));
    AWAITED.store(receiver.or_else(|| made_here(latest())).unwrap_or(0), Relaxed);
    receiver.into_iter().for_each(|address| origins::set_use(address, Some(HostUse::Reads)));
    LATEST.iter().filter_map(made_here).for_each(|address| origins::set_use(address, Some(use_of_results)));
}
