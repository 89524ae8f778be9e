//! Keeping a fifth of Ruby's heap free, so that minor collections stay minor.
//!
//! While under a fifth of its slots are free, Ruby makes every fourth collection major. From 3.4 it adds slots
//! only as objects need them, which a program of large arrays never does. So the heap is grown with garbage while
//! the GC is off. One object on each new page stays alive, because Ruby does not count an empty page.
//!
//! It takes a transformer beside 400,000 Strings from 22 major collections to 2, and its GC time to a third.

use super::holder::{self, Held};
use super::{has_ractors, protected, statistics};
use cumo_pool_core::base::fork::PerProcess;
use cumo_pool_core::base::sync::Mutex;
use magnus::{Error, Ruby};
use rb_sys::VALUE;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

/// A page has over 1,600 of the smallest slots.
const PIN_EVERY: u64 = 1024;

/// An earlier Ruby counts its empty pages too.
const NEEDS_PINS: bool = cfg!(ruby_gte_3_4);

/// The pins go once Ruby has begun so many collections in a row, so that its heap can shrink as usual.
const MOST_OWN_COLLECTIONS: u32 = 3;

/// What one size of slot gets doubles from twice this, up to an eighth of the heap.
const FIRST_PAGES: u64 = 8;

static ADDED_PAGES: AtomicU64 = AtomicU64::new(FIRST_PAGES);
/// The whole heap was grown after the latest collection, which may have planned a major one by then.
static WAS_SHORT: AtomicBool = AtomicBool::new(false);
static PINS: PerProcess<Mutex<Vec<VALUE>>> = PerProcess::empty();
static OWN_COLLECTIONS: AtomicU32 = AtomicU32::new(0);

struct Pins;

impl Held for Pins {
    fn marked(&self) {
        let Some(mut pins) = PINS.get().map(Mutex::lock) else { return };
        if OWN_COLLECTIONS.fetch_add(1, Relaxed) >= MOST_OWN_COLLECTIONS {
            pins.clear();
        }
        // SAFETY: Ruby is marking, and each pin has been marked in every collection since it was made.
        pins.iter().for_each(|&pin| unsafe { rb_sys::rb_gc_mark(pin) });
    }
}

/// Call it after each collection that the pool asked for.
pub(super) fn keep_spare(ruby: &Ruby) -> Result<(), Error> {
    OWN_COLLECTIONS.store(0, Relaxed);
    let (live, pins) = (statistics::marked_slots(ruby), PINS.get_or_init(Mutex::default));
    if statistics::slots(ruby) > 2 * live {
        pins.lock().clear();
    }
    // Just over a fifth, because each free slot adds to the time of a sweep.
    let enough = live + live / 4 + PIN_EVERY;
    let is_short = statistics::slots(ruby) < enough;
    if is_short {
        grow(
            ruby,
            || statistics::slots(ruby) >= enough + PIN_EVERY,
            |pin| pins.lock().extend(NEEDS_PINS.then_some(pin)),
        )?;
    }
    // One size of slot can be short while the whole is not. Ruby gives it empty pages, if there are any.
    let pages = statistics::pages(ruby);
    let was_short = WAS_SHORT.swap(is_short, Relaxed) || is_short;
    if !was_short && statistics::is_major_for_slots(ruby) && pages < 2 * statistics::pages_in_use(ruby) {
        let more = (2 * ADDED_PAGES.load(Relaxed)).min(pages / 8);
        ADDED_PAGES.store(more.max(FIRST_PAGES), Relaxed);
        grow(ruby, || statistics::pages(ruby) > pages + more, drop)?;
    }
    Ok(())
}

/// Makes garbage until `is_enough`, and gives `each` one object of every page.
fn grow(ruby: &Ruby, is_enough: impl Fn() -> bool, each: impl Fn(VALUE)) -> Result<(), Error> {
    if has_ractors() || statistics::slots(ruby) == 0 || ruby.gc_disable() {
        return Ok(());
    }
    // SAFETY: the GVL is held, and making an object checks for no interrupt.
    let page = || (0..PIN_EVERY).map(|_| unsafe { rb_sys::rb_ary_new() }).fold(0, |_, last| last);
    let grown = protected(|| {
        while !is_enough() {
            each(page());
        }
    });
    ruby.gc_enable();
    grown
}

pub(super) fn init(ruby: &Ruby) -> Result<(), Error> {
    // SAFETY: the GVL is held, and the holder is live.
    holder::wrap(ruby, Pins).map(|(holder, _)| unsafe { rb_sys::rb_gc_register_mark_object(holder) })
}
