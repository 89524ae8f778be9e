//! Growth by replacement: a call stack that keeps a few blocks, and replaces them by longer ones.
//!
//! Such a block seldom lives to meet a census, so its survival shows nothing. What shows is that the
//! site's largest request keeps rising, and that every census finds some of the new sizes alive. A
//! **record** is a request larger than any that the stack made before.

use super::curve::Curve;

/// Fewer records are just a method that is called with several sizes.
const WATCHED_RECORDS: u32 = 3;

/// Between two records, the stack has had time to replace each of its blocks.
const JUDGED_RECORDS: u32 = 2;

#[derive(Clone, Default)]
pub struct Lengthening {
    /// The largest request at each sample.
    curve: Curve,
    largest: u64,
    latest_request: u64,
    records: u32,
    /// The largest request and the records when the stack was last judged, or first watched.
    mark: Option<(u64, u32)>,
    /// The bytes in blocks that are larger than the mark, garbage included.
    longer_bytes: u64,
    /// How many times its largest request the stack kept in such blocks, when it was last judged.
    copies: Option<f64>,
    /// A census found none of them, and the stack went on: they are temporaries.
    temporary: bool,
}

impl Lengthening {
    /// Says whether this request calls for a census.
    #[inline]
    pub fn allocate(&mut self, bytes: u64, sample: u64) -> bool {
        self.latest_request = bytes;
        self.longer_bytes += self.if_longer(bytes);
        if bytes <= self.largest {
            return false;
        }
        self.curve.rise(sample, bytes - self.largest);
        self.largest = bytes;
        self.records = self.records.saturating_add(1);
        self.temporary |= self.copies == Some(0.0);
        if self.records == WATCHED_RECORDS {
            self.mark = Some((bytes, self.records));
        }
        self.mark.is_some() && !self.temporary
    }

    #[inline]
    pub fn free(&mut self, bytes: u64) {
        self.longer_bytes -= self.if_longer(bytes);
    }

    /// The block that the program `is_making` survives even if it is a temporary, so it proves nothing.
    pub fn census(&mut self, is_making: bool) {
        let unproven = if is_making { self.if_longer(self.latest_request) } else { 0 };
        let kept = self.longer_bytes.saturating_sub(unproven);
        if self.can_be_judged() && (kept > 0 || unproven == 0) {
            self.copies = Some(kept as f64 / self.largest as f64);
            self.mark = Some((self.largest, self.records));
            self.longer_bytes = 0;
        }
    }

    pub fn halve(&mut self) {
        self.curve.halve();
    }

    /// The bytes that the stack kept at each sample, if it kept any. Call it after a full collection.
    pub fn bytes(&self, samples: usize) -> Option<Vec<u64>> {
        let is_referenced = self.can_be_judged() && self.longer_bytes > 0;
        let copies = if is_referenced { self.longer_bytes as f64 / self.largest as f64 } else { self.copies? };
        let kept = |largest: u64| (largest as f64 * copies).round() as u64;
        (!self.temporary && copies > 0.0).then(|| self.curve.bytes(samples).into_iter().map(kept).collect())
    }

    fn can_be_judged(&self) -> bool {
        self.mark.is_some_and(|(_, records)| self.records - records >= JUDGED_RECORDS)
    }

    #[inline]
    fn if_longer(&self, bytes: u64) -> u64 {
        if self.mark.is_some_and(|(size, _)| bytes > size) { bytes } else { 0 }
    }
}
