//! A pool as C sees it: found by id, with blocks known only by their addresses.

use super::outcome::{Failure, Outcome, Status};
use super::{Id, shield};
use crate::retry::Source;
use crate::{observe, process};
use cumo_pool_core::fork::PerProcess;
use cumo_pool_core::sync::RwLock;
use cumo_pool_core::transfer::Place;
use cumo_pool_core::{
    Allocator, Block, Error as CoreError, Kind, Owner, Pool, PoolOptions, Request, Result as CoreResult, Runtime,
    Stream, StreamHandle, StreamRef, size,
};
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

const DEFAULT: Id = 1;

/// Far more than a card runs at once. A larger count is a size in the wrong argument.
const MAX_STREAMS: usize = 1024;

/// Keeps counting in a forked child, so that a parent's id names nothing there.
static NEXT_ID: AtomicU64 = AtomicU64::new(DEFAULT + 1);
static OPEN: PerProcess<RwLock<BTreeMap<Id, Arc<Own>>>> = PerProcess::new();

fn open_pools() -> &'static RwLock<BTreeMap<Id, Arc<Own>>> {
    OPEN.get_or_init(RwLock::default)
}

struct Own {
    pool: Arc<Pool>,
    streams: Vec<Stream>,
    main: Option<Stream>,
    turn: AtomicUsize,
}

/// Keeps its pool alive for one call, whatever another thread finalises meanwhile.
pub struct Heap {
    runtime: &'static Runtime,
    /// Nothing for the default pool.
    own: Option<Arc<Own>>,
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
        let pool = shield::retrying(Source::Chosen, || runtime.new_pool(kind, None, options))?;
        let stream = || Stream::new(runtime.driver()?, None);
        let main = (streams > 0).then(stream).transpose()?;
        let streams = (0..streams).map(|_| stream()).collect::<CoreResult<_>>()?;
        let id = NEXT_ID.fetch_add(1, Relaxed);
        open_pools().write().insert(id, Arc::new(Own { pool, streams, main, turn: AtomicUsize::new(0) }));
        Ok(id)
    }

    /// The pool's own lock decides a race with an allocation, and the table's one with another close.
    pub fn close(id: Id) -> Outcome<()> {
        let Self { runtime, own } = Self::find(id)?;
        let own = own.ok_or_else(|| Failure::argument("pool is the default one, which cannot be finalised".into()))?;
        let released = runtime.close(&own.pool);
        if !own.pool.is_closed() {
            return Ok(released?);
        }
        open_pools().write().remove(&id).ok_or_else(|| unknown_pool(id))?;
        Ok(own.streams.iter().chain(&own.main).map(Stream::close).fold(released, CoreResult::and)?)
    }

    pub fn find(id: Id) -> Outcome<Self> {
        let own = (id != DEFAULT).then(|| open_pools().read().get(&id).cloned().ok_or_else(|| unknown_pool(id)));
        Ok(Self { own: own.transpose()?, runtime: process::runtime()? })
    }

    fn announce(&self, request: &Request, block: &Block) {
        observe::allocated(shield::ruby().as_ref(), request, block, self.own.is_none());
    }

    pub fn allocate(&self, size: u64, stream: usize) -> Outcome<Block> {
        let request = Request { size: size.max(1), stream: StreamHandle(stream), owner: Owner::Native };
        let runtime = self.runtime;
        let block = match &self.own {
            Some(own) => shield::retrying(Source::Chosen, || runtime.reclaiming(|| own.pool.allocate(request))),
            None => shield::retrying(Source::Default, || runtime.allocate(request)),
        }?;
        self.announce(&request, &block);
        Ok(block)
    }

    /// A new block of the null stream, which is given back if `fill` fails.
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
        if let Some(rounded) = self.resize_in_place(&old, size) {
            observe::freeing(address);
            let request = Request { size, stream: old.queue.stream, owner: Owner::Native };
            self.announce(&request, &Block { size: rounded, ..old });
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

    fn resize_in_place(&self, block: &Block, size: u64) -> Option<u64> {
        let pools = self.own.as_ref().map_or_else(|| self.runtime.pools(), |own| std::slice::from_ref(&own.pool));
        let same = Some(block.size).filter(|&rounded| rounded == size::round(size));
        same.or_else(|| pools.iter().find_map(|pool| pool.resize_in_place(block.address, size)))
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
        match &self.own {
            Some(own) => own.pool.free(block.address, Owner::Native).map(drop),
            None => self.runtime.free(block.address, Owner::Native).map(drop),
        }
    }

    pub fn block_around(&self, address: u64) -> CoreResult<(Block, Owner)> {
        let found = match &self.own {
            Some(own) => own.pool.block_around(address),
            None => self.runtime.block_around(address),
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
