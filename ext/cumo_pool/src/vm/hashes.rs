//! Reading a large Hash's entries in place. A callback for each would take most of the time of a walk through a
//! vocabulary.

use super::{Checked, expect};
use magnus::Ruby;
use magnus::rb_sys::AsRawValue;
use rb_sys::{VALUE, st_table};
use std::sync::OnceLock;

/// Ruby keeps up to eight entries in another way.
const LEAST_ENTRIES: usize = 16;

/// An entry is a hash code, a key and a value. This code marks a deleted one.
const DELETED: VALUE = VALUE::MAX;

/// Words of a Hash's slot.
struct HashLayout {
    table: usize,
    /// Whether the table starts at that word, or the word points to it.
    is_inline: bool,
    default: usize,
}

static LAYOUT: OnceLock<HashLayout> = OnceLock::new();

impl HashLayout {
    /// # Safety
    /// As for `each_reference`, and the Hash is large.
    #[inline]
    unsafe fn read(&self, hash: VALUE, mut each: impl FnMut(VALUE)) {
        // SAFETY: the caller's promise, and the self-test's.
        unsafe {
            let word = (hash as *const VALUE).add(self.table);
            let table = &*if self.is_inline { word.cast::<st_table>() } else { word.read() as *const st_table };
            let entries = std::slice::from_raw_parts(table.entries.cast::<[VALUE; 3]>(), table.entries_bound as usize);
            for &[code, key, value] in &entries[table.entries_start as usize..] {
                if code != DELETED {
                    each(key);
                    each(value);
                }
            }
            each((hash as *const VALUE).add(self.default).read());
        }
    }
}

/// Gives the keys, the values and the default of a large Hash. Says whether it was one.
///
/// # Safety
/// `hash` is a live Hash, which nothing changes meanwhile.
#[inline]
pub unsafe fn each_reference(hash: VALUE, each: impl FnMut(VALUE)) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        let is_large = rb_sys::rb_hash_size_num(hash) as usize >= LEAST_ENTRIES;
        LAYOUT.get().filter(|_| is_large).map(|layout| layout.read(hash, each)).is_some()
    }
}

pub fn try_out(ruby: &Ruby) -> Checked {
    let number = |number: usize| ruby.integer_from_u64(number as u64).as_raw();
    let (sample, default) = (ruby.hash_from_iter((0..=LEAST_ENTRIES).map(|key| (key, key + 100))), number(7777));
    sample.delete::<_, usize>(1).map_err(|error| error.to_string())?;
    let kept = (0..=LEAST_ENTRIES).filter(|&key| key != 1).flat_map(|key| [number(key), number(key + 100)]);
    let (expected, mut found, hash): (Vec<_>, _, _) = (kept.chain([default]).collect(), Vec::new(), sample.as_raw());
    // SAFETY: the GVL is held, and the sample stays on this stack. Its table is the one that Ruby itself names.
    let layout = unsafe {
        rb_sys::rb_hash_set_ifnone(hash, default);
        let table = rb_sys::rb_hash_tbl(hash, c"".as_ptr(), 0) as usize;
        let words = std::slice::from_raw_parts(hash as *const VALUE, 5);
        let pointer = words.iter().position(|&word| word as usize == table);
        let inline = (0..words.len()).find(|&index| std::ptr::from_ref(&words[index]).addr() == table);
        let places = pointer.or(inline).zip(words.iter().position(|&word| word == default));
        let layout = places.map(|(table, default)| HashLayout { table, is_inline: pointer.is_none(), default });
        layout.inspect(|layout| layout.read(hash, |reference| found.push(reference)))
    };
    std::hint::black_box(&sample);
    expect(layout.filter(|_| found == expected), "a Hash's entries").map(|layout| _ = LAYOUT.set(layout))
}
