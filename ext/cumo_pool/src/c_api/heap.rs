//! A pool as C sees it: found by id, with blocks known only by their addresses.

use super::Id;
use super::outcome::{Failure, Outcome, Status};
use crate::allocate::{self, Caller, Origin};
use crate::observe;
use crate::ruby::process;
use cumo_pool_core::allocator::{Allocator, Block, Request, Shared};
use cumo_pool_core::base::fork::PerProcess;
use cumo_pool_core::base::sync::Mutex;
use cumo_pool_core::base::{Error as CoreError, Kind, Owner, Result as CoreResult, StreamHandle, size};
use cumo_pool_core::buffer::{Place, Stream, StreamRef};
use cumo_pool_core::pool::{Pool, PoolOptions};
use cumo_pool_core::runtime::Runtime;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

const DEFAULT: Id = 1;

/// Far more than a card runs at once. A larger count is a size in the wrong argument.
const MAX_STREAMS: usize = 1024;

/// Keeps counting in a forked child, so that a parent's id names nothing there.
static NEXT_ID: AtomicU64 = AtomicU64::new(DEFAULT + 1);
static OPEN: PerProcess<Mutex<BTreeMap<Id, Arc<NativePool>>>> = PerProcess::empty();

fn open_pools() -> &'static Mutex<BTreeMap<Id, Arc<NativePool>>> {
    OPEN.get_or_init(Mutex::default)
}

struct NativePool {
    pool: Arc<Pool>,
    streams: Vec<Stream>,
    main: Option<Stream>,
    turn: AtomicUsize,
}

/// Keeps its pool alive for one call, whatever another thread finalises meanwhile.
pub struct Heap {
    runtime: &'static Runtime,
    /// Nothing for the default pool.
    own: Option<Arc<NativePool>>,
    /// What the caller means by NULL.
    default_stream: StreamHandle,
}

fn unknown_pool(id: Id) -> Failure {
    let message = format!("pool {id} is not open: it was finalised, never made, or made before a fork");
    Failure::Reported(Status::UnknownPool, message)
}

impl Heap {
    pub fn open(kind: c_int, initial_size: u64, max_size: u64, streams: usize) -> Outcome<Id> {
        let unknown = || Failure::argument(format!("unknown kind {kind}: use one of the CUMO_POOL_ kinds"));
        let &kind = usize::try_from(kind).ok().and_then(|index| Kind::ALL.get(index)).ok_or_else(unknown)?;
        if streams > MAX_STREAMS {
            return Err(Failure::argument(format!("streams must be at most {MAX_STREAMS}, but is {streams}")));
        }
        let runtime = process::runtime()?;
        let options = PoolOptions { initial_size, limit: Some(max_size).filter(|&size| size > 0) };
        let pool = allocate::new_pool(Caller::Native, kind, None, options)?;
        let stream = || Stream::new(runtime.machine.driver()?, None);
        let main = (streams > 0).then(stream).transpose()?;
        let streams = (0..streams).map(|_| stream()).collect::<CoreResult<_>>()?;
        let id = NEXT_ID.fetch_add(1, Relaxed);
        open_pools().lock().insert(id, Arc::new(NativePool { pool, streams, main, turn: AtomicUsize::new(0) }));
        Ok(id)
    }

    /// The pool's own lock decides a race with an allocation, and the table's one with another close.
    pub fn close(id: Id) -> Outcome<()> {
        let Self { runtime, own, .. } = Self::find(id)?;
        let own = own.ok_or_else(|| Failure::argument("pool is the default one, which cannot be finalised".into()))?;
        let released = runtime.caches.close(&own.pool);
        if !own.pool.is_closed() {
            return Ok(released?);
        }
        open_pools().lock().remove(&id).ok_or_else(|| unknown_pool(id))?;
        Ok(own.streams.iter().chain(&own.main).map(Stream::close).fold(released, CoreResult::and)?)
    }

    pub fn find(id: Id) -> Outcome<Self> {
        let own = (id != DEFAULT).then(|| open_pools().lock().get(&id).cloned().ok_or_else(|| unknown_pool(id)));
        Ok(Self { own: own.transpose()?, runtime: process::runtime()?, default_stream: StreamHandle::NULL })
    }

    /// For a caller that may have been built with per-thread default streams.
    pub fn find_for(id: Id, per_thread: bool) -> Outcome<Self> {
        let default_stream = if per_thread { StreamHandle::PER_THREAD } else { StreamHandle::NULL };
        Ok(Self { default_stream, ..Self::find(id)? })
    }

    fn origin(&self) -> Origin {
        if self.own.is_some() { Origin::Chosen } else { Origin::Default }
    }

    fn allocator(&self) -> &dyn Allocator {
        self.own.as_ref().map_or(&*self.runtime.defaults, |own| &*own.pool)
    }

    pub fn allocate(&self, size: u64, stream: usize) -> Outcome<Block> {
        let stream = if stream == 0 { self.default_stream } else { StreamHandle(stream) };
        let request = Request::new(size.max(1), Owner::Native).on(stream);
        let chosen = self.own.as_ref().map(|own| own.pool.clone() as Shared);
        let made = std::cell::Cell::new(None);
        let block = allocate::block(Caller::Native, self.origin(), request, |runtime, request| {
            runtime.allocate(chosen.as_ref(), request).inspect(|&block| made.set(Some(block)))
        });
        // A kill can end the call after it has got its block.
        Ok(block.inspect_err(|_| _ = made.get().map(|block| self.release(&block)))?)
    }

    /// A new block of the default stream, which is given back if `fill` fails. The null stream orders the
    /// fill after either default stream's work.
    fn allocate_and(&self, size: u64, fill: impl FnOnce(Place) -> CoreResult<()>) -> Outcome<u64> {
        let block = self.allocate(size, 0)?;
        fill(Place { block: &block, stream: &StreamRef::NULL, offset: 0 }).inspect_err(|_| _ = self.release(&block))?;
        Ok(block.address)
    }

    pub fn allocate_zeroed(&self, size: u64) -> Outcome<u64> {
        // SAFETY: the block is new, and the length is its own.
        self.allocate_and(size, |place| unsafe { place.zero(place.block.size) })
    }

    pub fn resize(&self, address: u64, size: u64) -> Outcome<u64> {
        let old = self.native_block(address)?;
        let same = Some(old.size).filter(|&rounded| rounded == size::round(size));
        if let Some(rounded) = same.or_else(|| self.allocator().resize_in_place(address, size)) {
            observe::freeing(address);
            observe::allocated(|| Caller::Native.ruby(), size, &Block { size: rounded, ..old }, self.own.is_none());
            return Ok(address);
        }
        // As a foreign handle, which is waited for without being shown to CUDA.
        let stream = StreamRef::Handle(old.queue.stream);
        let from = Place { block: &old, stream: &stream, offset: 0 };
        // SAFETY: the caller holds the old block, the new one is apart, and both have the length.
        let moved = self.allocate_and(size, |to| unsafe { to.copy_from(from, old.size.min(to.block.size)) })?;
        // The block has moved. A source retries what it could not release.
        _ = self.release(&old);
        Ok(moved)
    }

    /// With a size, only if it is the block's.
    pub fn free(&self, address: u64, size: Option<u64>) -> Outcome<()> {
        if address == 0 {
            return Ok(());
        }
        let block = self.native_block(address)?;
        match size.filter(|&size| size::round(size.max(1)) != block.size) {
            Some(size) => Err(Failure::argument(format!(
                "size is {size}, but the block at {address:#x} has {} bytes; it was not freed",
                block.size
            ))),
            None => Ok(self.release(&block)?),
        }
    }

    fn release(&self, block: &Block) -> CoreResult<()> {
        observe::freeing(block.address);
        self.allocator().free(block.address, Owner::Native).map(drop)
    }

    pub fn block_around(&self, address: u64) -> CoreResult<(Block, Owner)> {
        let found = match &self.own {
            Some(own) => own.pool.block_around(address),
            None => self.runtime.defaults.block_around(address),
        };
        found.ok_or(CoreError::UnknownBlock(address))
    }

    /// The block that starts at `address`, if it came through this API.
    fn native_block(&self, address: u64) -> CoreResult<Block> {
        match self.block_around(address)? {
            (block, Owner::Native) if block.address == address => Ok(block),
            _ => Err(CoreError::UnknownBlock(address)),
        }
    }

    fn streams(&self) -> &[Stream] {
        self.own.as_ref().map_or(&[], |own| &own.streams)
    }

    pub fn next_stream(&self) -> Outcome<usize> {
        let turn = self.own.as_ref().and_then(|own| own.turn.fetch_add(1, Relaxed).checked_rem(own.streams.len()));
        self.stream_at(turn.ok_or_else(|| Failure::argument("pool has no streams".into()))?)
    }

    pub fn stream_at(&self, index: usize) -> Outcome<usize> {
        let streams = self.streams();
        let absent = || Failure::argument(format!("index {index} is outside a pool of {} streams", streams.len()));
        Ok(streams.get(index).ok_or_else(absent)?.handle()?.0)
    }

    pub fn main_stream(&self) -> Outcome<usize> {
        let main = self.own.as_ref().and_then(|own| own.main.as_ref());
        Ok(main.map_or(Ok(StreamHandle::NULL), Stream::handle)?.0)
    }
}
