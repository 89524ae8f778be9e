//! An allocator without a cache: one segment for each block.

use super::live_blocks::Guarded;
use super::{Allocator, Block, Effort, Request};
use crate::base::{Error, Kind, Owner, Queue, Result, size};
use crate::source::{Placement, Source};
use std::collections::BTreeMap;
use std::sync::Arc;

pub struct Direct {
    source: Arc<dyn Source>,
    live: Guarded<BTreeMap<u64, (Block, Owner)>>,
}

impl Direct {
    pub fn new(source: Arc<dyn Source>) -> Self {
        Self { source, live: Guarded::new() }
    }

    /// The live block that holds `address`, and its owner.
    pub fn block_around(&self, address: u64) -> Option<(Block, Owner)> {
        let (_, &(block, owner)) = self.live.lock().ok()?.range(..=address).next_back()?;
        (address - block.address < block.size).then_some((block, owner))
    }
}

impl Allocator for Direct {
    fn allocate(&self, request: Request) -> Result<Block> {
        self.live.check_process().and(request.effort.allows(Effort::Grow))?;
        let queue = self.source.queue(request.stream)?;
        let mut block = Block { address: 0, size: size::round(request.size), kind: self.source.kind(), queue };
        if block.size > 0 {
            if request.effort == Effort::Headroom {
                self.source.yield_headroom(block.size, &queue.context);
            }
            let acquired = self.source.acquire(block.size, &queue, Placement::Anywhere);
            block.address = acquired.map_err(|error| error.amend_out_of_memory(|it| it.requested = request.size))?;
            self.live.lock()?.insert(block.address, (block, request.owner));
        }
        Ok(block)
    }

    fn free(&self, address: u64, owner: Owner) -> Result<u64> {
        let mut live = self.live.lock()?;
        let &(block, _) =
            live.get(&address).filter(|(_, holder)| *holder == owner).ok_or(Error::UnknownBlock(address))?;
        live.remove(&address);
        drop(live);
        self.source.release(address).map(|()| block.size)
    }

    fn owns(&self, address: u64) -> bool {
        self.block_around(address).is_some_and(|(block, _)| block.address == address)
    }

    fn gives(&self, kind: Kind) -> bool {
        kind == self.source.kind()
    }

    fn find_queue(&self, request: &Request, found: &mut dyn FnMut(&Queue) -> bool) -> bool {
        self.source.queue(request.stream).is_ok_and(|queue| found(&queue))
    }

    fn resize_in_place(&self, address: u64, size: u64) -> Option<u64> {
        let (block, _) = self.block_around(address)?;
        (block.address == address && block.size == size::round(size)).then_some(block.size)
    }

    fn free_would_wait(&self, _address: u64) -> bool {
        self.source.kind().is_cuda()
    }
}
