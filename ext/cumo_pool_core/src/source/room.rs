//! How much more a card, or the host, can hold.
//!
//! The free figure alone cannot say. Managed and host memory is lazy: it reads as free until it is touched, and
//! managed pages read as free again when they move to the host. So the room is worked out from a series of readings.

use crate::base::Capacity;

/// `fits <= most`, and `fits <= latest.free + reserved` at each reading.
#[derive(Default)]
pub(super) struct Room {
    /// The bytes that are ours, and the lazy part of them.
    reserved: u64,
    lazy: u64,
    latest: Option<Capacity>,
    /// Given back since the latest reading.
    refunded: u64,
    /// The most that was ever known to fit.
    most: u64,
    /// What others leave for us, our own bytes included.
    fits: u64,
    /// The same if no lazy byte had been touched at the latest reading. It can be above `most`.
    surely_fits: u64,
}

impl Room {
    pub fn read(&mut self, now: Capacity) {
        // A rise that our frees do not explain is taken for others leaving. It may be our pages moving to
        // the host, so it never counts for more than was once known to fit.
        let left = now.free.saturating_sub(self.latest.map_or(0, |latest| latest.free) + self.refunded);
        self.most = self.most.max(now.free);
        self.fits = (self.fits + left).min(self.most).clamp(now.free, now.free + self.reserved);
        self.surely_fits = (now.free + self.reserved - self.lazy).min(now.total);
        (self.latest, self.refunded) = (Some(now), 0);
    }

    /// A reading at which `resident` of our bytes are known not to read as free.
    pub fn read_knowing(&mut self, now: Capacity, resident: u64) {
        let fits = (now.free + resident).min(now.total);
        (self.most, self.fits) = (self.most.max(fits), self.fits.max(fits));
        self.read(now);
    }

    pub fn latest(&self) -> Option<Capacity> {
        self.latest
    }

    pub fn reserved(&self) -> u64 {
        self.reserved
    }

    /// The most that `reserved` can be without oversubscribing.
    pub fn fits(&self) -> u64 {
        self.fits.max(self.surely_fits)
    }

    pub fn unclaimed(&self) -> u64 {
        self.fits().saturating_sub(self.reserved)
    }

    pub fn claim(&mut self, size: u64, is_lazy: bool) {
        self.reserved += size;
        self.lazy += if is_lazy { size } else { 0 };
    }

    pub fn refund(&mut self, size: u64, is_lazy: bool) {
        self.reserved -= size;
        self.lazy -= if is_lazy { size } else { 0 };
        self.refunded = self.refunded.saturating_add(size);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unclaimed(room: &mut Room, free: u64) -> u64 {
        room.read(Capacity { free, total: 16 });
        room.unclaimed()
    }

    #[test]
    fn lazy_bytes_count_once_whether_touched_or_not() {
        let mut room = Room::default();
        assert_eq!(unclaimed(&mut room, 10), 10);
        room.claim(6, true);
        assert_eq!([10, 4, 10].map(|free| unclaimed(&mut room, free)), [4; 3]);
    }

    #[test]
    fn others_come_and_go() {
        let mut room = Room::default();
        unclaimed(&mut room, 16);
        room.claim(6, true);
        assert_eq!([10, 3, 10].map(|free| unclaimed(&mut room, free)), [10, 3, 10]);
    }

    #[test]
    fn our_own_free_is_not_taken_for_others_leaving() {
        let mut room = Room::default();
        assert_eq!([16, 8].map(|free| unclaimed(&mut room, free)), [16, 8]);
        room.claim(6, true);
        // Three of the six have been touched.
        unclaimed(&mut room, 5);
        room.refund(3, true);
        assert_eq!(unclaimed(&mut room, 8), 5);
    }

    #[test]
    fn device_memory_costs_no_room_when_others_leave() {
        let mut room = Room::default();
        unclaimed(&mut room, 8);
        room.claim(6, false);
        assert_eq!([2, 10].map(|free| unclaimed(&mut room, free)), [2, 10]);
    }
}
