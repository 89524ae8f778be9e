//! Sizes: rounding and printing them.

use std::fmt;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

/// Every block's size and address is a multiple of this, as in Cumo's own pool.
pub const GRAIN: u64 = 512;

/// The card's large page.
pub const PAGE: u64 = 2 * MIB;

/// No process can map more: this is x86-64's whole user address space.
pub const MAX_BLOCK: u64 = 1 << 47;

/// Rounds up to the grain. A size that would wrap saturates, and so never fits.
#[inline]
pub fn round(size: u64) -> u64 {
    size.saturating_add(GRAIN - 1) & !(GRAIN - 1)
}

/// Prints bytes as people read them: `1.5 GiB`.
pub struct Human(pub u64);

impl fmt::Display for Human {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = self.0.checked_ilog(KIB).unwrap_or(0);
        let value = self.0 as f64 / KIB.pow(power) as f64;
        let digits = format!("{value:.*}", if value < 10.0 { 2 } else { 1 });
        let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize];
        write!(f, "{} {unit}", digits.trim_end_matches('0').trim_end_matches('.'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_never_wraps() {
        assert_eq!([0, 1, 512, 513].map(round), [0, 512, 512, 1024]);
        assert!(round(u64::MAX - 7) > MAX_BLOCK);
    }

    #[test]
    fn prints_sizes() {
        assert_eq!([12, 2 * KIB, 3 * GIB / 2].map(|size| Human(size).to_string()), ["12 B", "2 KiB", "1.5 GiB"]);
    }
}
