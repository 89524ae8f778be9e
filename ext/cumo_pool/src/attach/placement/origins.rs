//! Which places in the program make small blocks that the host then reads. Both tables forget on a collision.

use crate::vm::frames;
use cumo_pool_core::base::size::GRAIN;
use magnus::Ruby;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

/// `allocate`, Cumo's operation, and two frames of its callers.
const FRAMES: usize = 4;

/// One read sends so many of an origin's blocks to the host. So it need not read each, and where reads stop, the
/// blocks soon stay on the card again.
const BLOCKS_PER_READ: u32 = 3;

// An entry of `ORIGINS` has, from its lowest bit: how many blocks are yet to go to the host, what the host does with
// them, and the origin.
const COUNT_MASK: u32 = 0b11;
const USE_MASK: u32 = 0b1100;
const ORIGIN_MASK: u32 = !(USE_MASK | COUNT_MASK);

/// 2^64 over the golden ratio.
const SPREAD: u64 = 0x9E37_79B9_7F4A_7C15;

static ORIGINS: [AtomicU32; 1024] = [const { AtomicU32::new(0) }; 1024];

/// The latest small blocks, each as part of its address and its origin.
static MADE: [AtomicU64; 512] = [const { AtomicU64::new(0) }; 512];

#[derive(Clone, Copy, PartialEq)]
pub enum HostUse {
    Reads = 0b0000,
    /// It works out a method's answer, which no kernel touches.
    Answers = 0b0100,
    /// It lists the set bits of a mask.
    Indexes = 0b1000,
}

/// A hash of a size and of the lines that asked for it.
#[derive(Clone, Copy)]
pub struct BlockOrigin(u32);

impl BlockOrigin {
    /// Also gives the two innermost methods.
    #[inline]
    pub fn here(ruby: &Ruby, size: u64) -> (Self, [u64; 2]) {
        let (fingerprint, [first, second, ..]) = frames::fingerprint::<FRAMES>(ruby);
        let hash = (fingerprint ^ size).wrapping_mul(SPREAD);
        (Self((hash >> 32) as u32 & ORIGIN_MASK), [first, second])
    }

    fn slot(self) -> &'static AtomicU32 {
        &ORIGINS[(self.0 >> 16) as usize % ORIGINS.len()]
    }

    /// Asking uses up one block.
    #[inline]
    pub fn take_use(self) -> Option<HostUse> {
        let entry = self.slot().load(Relaxed);
        (entry & ORIGIN_MASK == self.0 && entry & COUNT_MASK > 0).then(|| {
            self.slot().store(entry - 1, Relaxed);
            let is_it = |host_use: &HostUse| *host_use as u32 == entry & USE_MASK;
            [HostUse::Answers, HostUse::Indexes].into_iter().find(is_it).unwrap_or(HostUse::Reads)
        })
    }

    #[inline]
    pub fn made(self, address: u64) {
        let (slot, number) = place_of(address);
        slot.store(number << 32 | u64::from(self.0), Relaxed);
    }
}

fn place_of(address: u64) -> (&'static AtomicU64, u64) {
    let number = address / GRAIN;
    (&MADE[(number.wrapping_mul(SPREAD) >> 48) as usize % MADE.len()], number & u64::from(u32::MAX))
}

/// Does nothing unless the block is one of the latest small ones.
pub fn set_use(address: u64, host_use: Option<HostUse>) {
    let (slot, number) = place_of(address);
    let entry = slot.load(Relaxed);
    if entry >> 32 == number {
        let origin = BlockOrigin(entry as u32);
        origin.slot().store(origin.0 | host_use.map_or(0, |it| it as u32 | BLOCKS_PER_READ), Relaxed);
    }
}
