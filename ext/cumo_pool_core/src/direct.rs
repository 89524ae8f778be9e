//! An allocator without a cache: one segment for each block.

use crate::fork::Birth;
use crate::source::{Placement, Source};
use crate::sync::Mutex;
use crate::{Allocator, Block, Error, Kind, Owner, Queue, Request, Result, size};
use std::collections::BTreeMap;
use std::sync::Arc;

const NAME: &str = "this allocator";

pub struct Direct {
    source: Arc<dyn Source>,
    birth: Birth,
    live: Mutex<BTreeMap<u64, (Block, Owner)>>,
}

impl Direct {
    pub fn new(source: Arc<dyn Source>) -> Self {
        Self { source, birth: Birth::now(), live: Mutex::default() }
    }

    /// The live block that holds `address`, and its owner.
    pub fn block_around(&self, address: u64) -> Option<(Block, Owner)> {
        self.birth.check(NAME).ok()?;
        let (_, &(block, owner)) = self.live.lock().range(..=address).next_back()?;
        (address - block.address < block.size).then_some((block, owner))
    }
}

impl Allocator for Direct {
    fn allocate(&self, request: Request) -> Result<Block> {
        self.birth.check(NAME)?;
        let queue = self.source.queue(request.stream)?;
        let mut block = Block { address: 0, size: size::round(request.size), kind: self.source.kind(), queue };
        if block.size > 0 {
            block.address = self.source.acquire(block.size, &queue, Placement::Anywhere).map_err(|mut error| {
                if let Error::OutOfMemory(details) = &mut error {
                    details.requested = request.size;
                }
                error
            })?;
            self.live.lock().insert(block.address, (block, request.owner));
        }
        Ok(block)
    }

    fn free(&self, address: u64, owner: Owner) -> Result<u64> {
        self.birth.check(NAME)?;
        let mut live = self.live.lock();
        let &(block, _) =
            live.get(&address).filter(|(_, holder)| *holder == owner).ok_or(Error::UnknownBlock(address))?;
        live.remove(&address);
        drop(live);
        self.source.release(address, block.size, &block.queue.context).map(|()| block.size)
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
