//! Sizes: rounding them, reading them and printing them.

use crate::{Error, Limit, Result};
use std::fmt;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

/// Every block's size and address is a multiple of this, as in Cumo's own pool.
pub const GRAIN: u64 = 512;

/// No process can map more: this is x86-64's whole user address space.
pub const MAX_BLOCK: u64 = 1 << 47;

/// Rounds up to the grain. A size that would wrap saturates, and so never fits.
#[inline]
pub fn round(size: u64) -> u64 {
    size.saturating_add(GRAIN - 1) & !(GRAIN - 1)
}

const UNITS: [(&str, u64); 14] = [
    ("", 1),
    ("b", 1),
    ("kb", 1_000),
    ("mb", 1_000_000),
    ("gb", 1_000_000_000),
    ("tb", 1_000_000_000_000),
    ("kib", KIB),
    ("mib", MIB),
    ("gib", GIB),
    ("tib", 1 << 40),
    ("k", KIB),
    ("m", MIB),
    ("g", GIB),
    ("t", 1 << 40),
];

/// Further digits change the largest unit by less than a byte.
const FRACTION_DIGITS: usize = 15;

/// Reads `"4096"`, `"512MB"`, `"1.5GiB"` or `"50%"`.
pub fn parse_limit(text: &str) -> Result<Limit> {
    let unreadable = |why: &str| {
        Error::Argument(format!(
            "unreadable limit {text:?}: {why}; write it like 4096, \"512MB\", \"1.5GiB\" or \"50%\""
        ))
    };
    let trimmed = text.trim();
    let digits = trimmed.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(trimmed.len());
    let (number, unit) = (&trimmed[..digits], trimmed[digits..].trim_start());
    let scaled = |scale| scale_decimal(number, scale).map_err(unreadable);
    if unit == "%" {
        return match scaled(Limit::WHOLE / 100)? {
            share @ ..=Limit::WHOLE => Ok(Limit::Share(share)),
            _ => Err(unreadable("a share cannot be over 100%")),
        };
    }
    match UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit)) {
        Some((_, 1)) if number.contains('.') => Err(unreadable("a number of bytes is whole")),
        Some(&(_, scale)) => scaled(scale).map(Limit::Bytes),
        None => scaled(1).and(Err(unreadable("its unit is unknown"))),
    }
}

fn scale_decimal(number: &str, scale: u64) -> Result<u64, &'static str> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if whole.len() + fraction.len() == 0 || fraction.contains('.') {
        return Err("it does not start with a positive number");
    }
    let fraction = &fraction[..fraction.len().min(FRACTION_DIGITS)];
    let digits = format!("{whole}{fraction}").parse::<u128>().ok();
    digits
        .and_then(|digits| digits.checked_mul(scale.into()))
        .and_then(|scaled| u64::try_from(scaled / 10u128.pow(fraction.len() as u32)).ok())
        .ok_or("it is too large")
}

/// Prints bytes as people read them: `1.5 GiB`.
pub struct Human(pub u64);

impl fmt::Display for Human {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [("TiB", 1 << 40), ("GiB", GIB), ("MiB", MIB), ("KiB", KIB)];
        match units.iter().find(|(_, scale)| self.0 >= *scale) {
            Some((name, scale)) if self.0.is_multiple_of(*scale) => write!(f, "{} {name}", self.0 / scale),
            Some((name, scale)) => write!(f, "{:.1} {name}", self.0 as f64 / *scale as f64),
            None => write!(f, "{} B", self.0),
        }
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
    fn reads_limits() {
        for (text, limit) in [
            ("4096", Limit::Bytes(4096)),
            ("512MB", Limit::Bytes(512_000_000)),
            (" 1.5 gib ", Limit::Bytes(3 * GIB / 2)),
            ("2G", Limit::Bytes(2 * GIB)),
            ("12.5%", Limit::Share(Limit::WHOLE / 8)),
        ] {
            assert_eq!(parse_limit(text).unwrap(), limit, "{text}");
        }
    }

    #[test]
    fn names_what_it_cannot_read() {
        for (text, why) in [
            ("", "positive number"),
            ("-1GiB", "positive number"),
            ("1.2.3GB", "positive number"),
            ("4 bananas", "unit"),
            ("1.5", "whole"),
            ("101%", "over 100%"),
            ("99999999999TiB", "too large"),
        ] {
            let message = parse_limit(text).unwrap_err().to_string();
            assert!(message.contains(why) && message.contains(text), "{message}");
        }
    }

    #[test]
    fn prints_sizes() {
        assert_eq!([12, 2 * KIB, 3 * GIB / 2].map(|size| Human(size).to_string()), ["12 B", "2 KiB", "1.5 GiB"]);
    }
}
