//! Limits on memory, and how users write them.

use super::size::{GIB, KIB, MIB};
use super::sync::AtomicU64;
use super::{Error, Result};
use std::sync::atomic::Ordering::Relaxed;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Capacity {
    pub free: u64,
    pub total: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    /// What others leave free, less headroom.
    Default,
    Bytes(u64),
    /// Of the whole card, in parts of [`Limit::WHOLE`].
    Share(u64),
}

impl Limit {
    pub const WHOLE: u64 = 1_000_000;

    pub fn share_of(share: u64, total: u64) -> u64 {
        (u128::from(total) * u128::from(share) / u128::from(Self::WHOLE)) as u64
    }
}

/// Each device's [`Limit`] in one word, so that no lock guards it across a fork.
#[derive(Debug)]
pub struct Limits([AtomicU64; Self::DEVICES]);

impl Limits {
    /// Any further devices share the last one's limit.
    pub const DEVICES: usize = 64;
    const DEFAULT: u64 = u64::MAX;
    const SHARES: u64 = 1 << 63;

    pub fn new(limit: Limit) -> Self {
        let limits = Self(std::array::from_fn(|_| AtomicU64::new(0)));
        limits.set(limit, None);
        limits
    }

    /// For one device, or for all. It holds from the next growth on; what is reserved stays.
    pub fn set(&self, limit: Limit, device: Option<usize>) {
        let word = match limit {
            Limit::Default => Self::DEFAULT,
            Limit::Bytes(bytes) => bytes.min(Self::SHARES - 1),
            Limit::Share(share) => Self::SHARES + share.min(Limit::WHOLE),
        };
        device.map_or(&self.0[..], |device| &self.0[device..=device]).iter().for_each(|it| it.store(word, Relaxed));
    }

    /// The limit in bytes, if it is the same for all devices and no card need be asked for it.
    pub fn plain(&self) -> Option<u64> {
        let first = self.0[0].load(Relaxed);
        (first < Self::SHARES && self.0.iter().all(|word| word.load(Relaxed) == first)).then_some(first)
    }

    pub fn get(&self, device: usize) -> Limit {
        match self.0[device.min(Self::DEVICES - 1)].load(Relaxed) {
            Self::DEFAULT => Limit::Default,
            word @ Self::SHARES.. => Limit::Share(word - Self::SHARES),
            bytes => Limit::Bytes(bytes),
        }
    }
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
    if unit.trim_start_matches([',', '_', '\'']).starts_with(|c: char| c.is_ascii_digit()) {
        return Err(unreadable("a number takes a decimal point, and no comma or other separator"));
    }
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

#[cfg(test)]
mod tests {
    use super::*;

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
            ("1,5GiB", "decimal point"),
            ("1 000 MB", "separator"),
            ("1.5", "whole"),
            ("101%", "over 100%"),
            ("99999999999TiB", "too large"),
        ] {
            let message = parse_limit(text).unwrap_err().to_string();
            assert!(message.contains(why) && message.contains(text), "{message}");
        }
    }
}
