//! Keeping glibc from giving back, after each collection, the pages that the program is about to use again.
//!
//! Fewer collections each free more Strings. glibc trims its heap once the free top passes twice the largest
//! mapped block that was ever freed, and the next Strings then fault every page in anew. Freeing one such
//! block raises that bar in glibc's own way, which leaves a user's `MALLOC_` settings in force.
//!
//! A loop of `to_binary` on 4 MiB has 18,000 page faults for each GiB with it, and 85,000 without.

use std::sync::Once;

/// glibc learns from blocks under 32 MiB, which is also the most that Ruby lets be allocated between collections.
const LEARNED_BYTES: usize = 31 << 20;

/// The block's pages are never touched.
pub fn keep_freed_pages() {
    static DONE: Once = Once::new();
    // SAFETY: the block is freed at once, and null may be freed too.
    DONE.call_once(|| unsafe { libc::free(std::hint::black_box(libc::malloc(LEARNED_BYTES))) });
}
