//! The table of functions that `include/cumo_pool.h` declares and documents.

mod heap;
mod outcome;

use heap::Heap;
use magnus::prelude::*;
use magnus::{Error, RModule};
use crate::ruby::{function};
use outcome::{Failure, Outcome, Status};
use std::ffi::{c_char, c_int};

const VERSION: u32 = 2;

type Id = u64;
/// A pointer that is never followed here.
type Address = usize;
/// A pointer to the caller's variable. Null is an error.
type Out<'a, T> = Option<&'a mut T>;

/// In the header's order. Only ever add to the end.
#[repr(C)]
struct FunctionTable {
    version: u32,
    initialize: extern "C" fn(c_int, usize, usize, usize, Out<Id>) -> Status,
    finalize: extern "C" fn(Id) -> Status,
    malloc: extern "C" fn(Id, usize) -> Address,
    calloc: extern "C" fn(Id, usize, usize) -> Address,
    realloc: extern "C" fn(Id, Address, usize) -> Address,
    free: extern "C" fn(Id, Address) -> Status,
    allocate: extern "C" fn(Id, Out<usize>, Address) -> Address,
    deallocate: extern "C" fn(Id, Address, usize) -> Status,
    find_block: extern "C" fn(Id, Address, Out<Address>, Out<usize>) -> Status,
    next_stream: extern "C" fn(Id, Out<Address>) -> Status,
    stream_at: extern "C" fn(Id, usize, Out<Address>) -> Status,
    main_stream: extern "C" fn(Id, Out<Address>) -> Status,
    last_status: extern "C" fn() -> Status,
    last_error: extern "C" fn() -> *const c_char,
}

const fn table<const PER_THREAD: bool>() -> FunctionTable {
    FunctionTable {
        version: VERSION,
        initialize,
        finalize,
        malloc: malloc::<PER_THREAD>,
        calloc: calloc::<PER_THREAD>,
        realloc: realloc::<PER_THREAD>,
        free,
        allocate: allocate::<PER_THREAD>,
        deallocate,
        find_block,
        next_stream,
        stream_at,
        main_stream,
        last_status: outcome::last_status,
        last_error: outcome::last_error,
    }
}

/// Where the second table starts, in words. The header skips as many for a file that is built with per-thread
/// default streams, so files of both kinds can share one pointer.
const PER_THREAD_OFFSET: usize = 64;
const ROOM_TO_GROW: usize = PER_THREAD_OFFSET - size_of::<FunctionTable>() / size_of::<usize>();

#[repr(C)]
struct FunctionTables {
    legacy: FunctionTable,
    room_to_grow: [usize; ROOM_TO_GROW],
    per_thread: FunctionTable,
}

static TABLES: FunctionTables =
    FunctionTables { legacy: table::<false>(), room_to_grow: [0; ROOM_TO_GROW], per_thread: table::<true>() };

fn status(call: impl FnOnce() -> Outcome<()>) -> Status {
    outcome::record(call);
    outcome::last_status()
}

fn pointer(call: impl FnOnce() -> Outcome<u64>) -> Address {
    outcome::record(call).unwrap_or(0) as Address
}

fn given<'a, T>(name: &str, out: Out<'a, T>) -> Outcome<&'a mut T> {
    out.ok_or_else(|| Failure::argument(format!("{name} must not be NULL")))
}

/// Leaves zero in the variable if `find` fails.
fn store<T: Default>(name: &str, out: Out<T>, find: impl FnOnce() -> Outcome<T>) -> Status {
    status(|| {
        let out = given(name, out)?;
        *out = T::default();
        find().map(|value| *out = value)
    })
}

extern "C" fn initialize(kind: c_int, initial_size: usize, max_size: usize, streams: usize, id: Out<Id>) -> Status {
    store("pool", id, || Heap::open(kind, initial_size as u64, max_size as u64, streams))
}

extern "C" fn finalize(id: Id) -> Status {
    status(|| Heap::close(id))
}

extern "C" fn malloc<const PER_THREAD: bool>(id: Id, size: usize) -> Address {
    pointer(|| Ok(Heap::find_for(id, PER_THREAD)?.allocate(size as u64, 0)?.address))
}

extern "C" fn calloc<const PER_THREAD: bool>(id: Id, count: usize, size: usize) -> Address {
    let overflow = || Failure::argument(format!("count * size overflows: {count} * {size}"));
    pointer(|| Heap::find_for(id, PER_THREAD)?.allocate_zeroed(count.checked_mul(size).ok_or_else(overflow)? as u64))
}

extern "C" fn realloc<const PER_THREAD: bool>(id: Id, block: Address, size: usize) -> Address {
    pointer(|| match (Heap::find_for(id, PER_THREAD)?, block, size) {
        (heap, 0, _) => Ok(heap.allocate(size as u64, 0)?.address),
        (heap, _, 0) => heap.free(block as u64, None).map(|()| 0),
        (heap, _, _) => heap.resize(block as u64, size as u64),
    })
}

extern "C" fn free(id: Id, block: Address) -> Status {
    status(|| Heap::find(id)?.free(block as u64, None))
}

extern "C" fn allocate<const PER_THREAD: bool>(id: Id, size: Out<usize>, stream: Address) -> Address {
    pointer(|| {
        let size = given("size", size)?;
        let wanted = std::mem::take(size) as u64;
        let block = Heap::find_for(id, PER_THREAD)?.allocate(wanted, stream)?;
        *size = block.size as usize;
        Ok(block.address)
    })
}

extern "C" fn deallocate(id: Id, block: Address, size: usize) -> Status {
    status(|| Heap::find(id)?.free(block as u64, Some(size as u64)))
}

extern "C" fn find_block(id: Id, inside: Address, start: Out<Address>, size: Out<usize>) -> Status {
    store("block", start, || {
        let size = given("size", size)?;
        *size = 0;
        let (block, _) = Heap::find(id)?.block_around(inside as u64)?;
        *size = block.size as usize;
        Ok(block.address as Address)
    })
}

extern "C" fn next_stream(id: Id, stream: Out<Address>) -> Status {
    store("stream", stream, || Heap::find(id)?.next_stream())
}

extern "C" fn stream_at(id: Id, index: usize, stream: Out<Address>) -> Status {
    store("stream", stream, || Heap::find(id)?.stream_at(index))
}

extern "C" fn main_stream(id: Id, stream: Out<Address>) -> Status {
    store("stream", stream, || Heap::find(id)?.main_stream())
}

pub fn init(native: RModule) -> Result<(), Error> {
    native.define_singleton_method("c_api", function!(|| (&raw const TABLES as usize, VERSION), 0))
}
