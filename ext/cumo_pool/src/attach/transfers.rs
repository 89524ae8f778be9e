//! Moving an array's bytes through the driver, so that its pages stay on the card.
//!
//! `from_binary` and `store_binary` call `memcpy`, and `to_binary` calls `rb_usascii_str_new`, each after
//! waiting for the device. On a managed block that pulls every page to the host, and the next kernel
//! faults them back. If the driver's copy fails, the plain one follows, so errors stay as Cumo has them.

use super::placement;
use crate::cumo::Library;
use crate::ruby::process;
use crate::ruby::system::page_size;
use cumo_pool_core::allocator::Block;
use cumo_pool_core::base::Result;
use cumo_pool_core::base::size::{GRAIN, MIB};
use cumo_pool_core::buffer::{Place, StreamRef};
use std::ffi::{c_char, c_long, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

pub fn install(library: &Library) {
    let hooks = [("memcpy", copy as *const ()), ("rb_usascii_str_new", new_string as *const ())];
    // SAFETY: each hook has the signature of the import that it replaces.
    _ = unsafe { library.rebind(&hooks) };
}

/// The block of a default pool that holds the whole range.
fn block_on_card(address: u64, length: u64) -> Option<Block> {
    let pools = process::started()?.defaults.pools();
    let (block, _) =
        catch_unwind(AssertUnwindSafe(|| pools.iter().find_map(|pool| pool.block_around(address)))).ok()??;
    (length <= block.address + block.size - address).then_some(block)
}

/// Says whether `transfer` succeeded.
fn through_driver(block: &Block, address: u64, transfer: impl FnOnce(Place) -> Result<()>) -> bool {
    let place = Place { block, stream: &StreamRef::NULL, offset: address - block.address };
    catch_unwind(AssertUnwindSafe(|| transfer(place).is_ok())).unwrap_or(false)
}

/// `memcpy`. Cumo also copies between its own arrays, element by element and row by row; that stays on the host.
unsafe extern "C" fn copy(to: *mut c_void, from: *const c_void, length: usize) -> *mut c_void {
    let is_worth_a_call = placement::take_wait_for_write(to as u64) || length as u64 > GRAIN;
    let is_foreign = |_: &Block| process::started().is_some_and(|runtime| !runtime.machine.holds(from as u64));
    // SAFETY: as for `memcpy`, both ranges are valid and apart.
    unsafe {
        let write = |place: Place| place.write(std::slice::from_raw_parts(from.cast(), length));
        match is_worth_a_call.then(|| block_on_card(to as u64, length as u64)).flatten().filter(is_foreign) {
            Some(block) if through_driver(&block, to as u64, write) => to,
            _ => libc::memcpy(to, from, length),
        }
    }
}

/// `rb_usascii_str_new`. Making the String may raise, while this frame owns nothing.
unsafe extern "C" fn new_string(from: *const c_char, length: c_long) -> rb_sys::VALUE {
    // SAFETY: the GVL is held, `from` has `length` bytes, and a null pointer asks for a String of unset bytes.
    unsafe {
        let block = (length as u64 > GRAIN).then(|| block_on_card(from as u64, length as u64)).flatten();
        if block.is_none() && !from.is_null() {
            return rb_sys::rb_usascii_str_new(from, length);
        }
        let string = rb_sys::rb_usascii_str_new(std::ptr::null(), length);
        let to = rb_sys::RSTRING_PTR(string).cast_mut();
        map_pages(to.cast(), length as usize);
        // A Cumo that stages its reads fills the String itself.
        let Some(block) = block else { return string };
        placement::read_by_driver(block.address, length as u64);
        if !through_driver(&block, from as u64, |place| {
            place.read(std::slice::from_raw_parts_mut(to.cast(), length as usize))
        }) {
            libc::memcpy(to.cast(), from.cast(), length as usize);
        }
        string
    }
}

/// A large String's pages are new, and faulting them in one by one takes longer than the copy. It is only advice.
fn map_pages(start: *mut u8, length: usize) {
    if length as u64 > MIB {
        let page = page_size();
        let first = start.addr().next_multiple_of(page);
        // SAFETY: the range lies within the caller's bytes, and the advice changes none of them.
        unsafe { libc::madvise(start.with_addr(first).cast(), (length / page - 1) * page, libc::MADV_POPULATE_WRITE) };
    }
}
