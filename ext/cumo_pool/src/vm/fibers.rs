//! The running fiber's execution context: who is running, and which interrupts it holds back.
//!
//! Ruby has no call that tells a trap handler from the code that it interrupted, and none that holds back
//! interrupts without then checking for them. Both are one word of this struct.

use super::{Checked, expect};
use magnus::Ruby;
use magnus::rb_sys::protect;
use std::sync::OnceLock;

// Bits of the mask.
const THREAD_SWITCH: u32 = 0x01;
/// Set while finalizers run.
const RAISE_OR_KILL: u32 = 0x02;
/// Set while a trap handler or a postponed job runs.
const TRAP: u32 = 0x08;
const TERMINATION: u32 = 0x10;
const ALL_BITS: u32 = 0x3f;

/// The fields that the self-test looks for are within so many words, and both structs are longer.
const SEARCHED_WORDS: usize = 24;

/// Offsets in bytes.
struct FiberLayout {
    /// Of the pointer to the running context, in a thread.
    context_in_thread: usize,
    /// Of the context itself, in a fiber.
    context_in_fiber: usize,
    mask_in_context: usize,
}

static LAYOUT: OnceLock<FiberLayout> = OnceLock::new();

/// One fiber, or else the trap handlers and finalizers that interrupt it. It is unique while that fiber lives.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Strand(pub usize);

/// The address of the running context, and its mask.
#[inline]
fn running(_gvl: &Ruby) -> Option<(usize, *mut u32)> {
    let layout = LAYOUT.get()?;
    // SAFETY: the GVL is held, and the self-test has found the field.
    let context = unsafe {
        let thread = rb_sys::RTYPEDDATA_GET_DATA(rb_sys::rb_thread_current());
        thread.byte_add(layout.context_in_thread).cast::<usize>().read()
    };
    Some((context, (context + layout.mask_in_context) as *mut u32))
}

/// It makes no object and checks for no interrupt.
#[inline]
pub fn current(ruby: &Ruby) -> Option<Strand> {
    // SAFETY: only the running fiber writes its mask. A context is aligned, which leaves its lowest bit free.
    running(ruby)
        .map(|(context, mask)| Strand(context | usize::from(unsafe { mask.read() } & (TRAP | RAISE_OR_KILL) != 0)))
}

/// Whether this is the data of the running Thread or Fiber.
pub(super) fn is_running(ruby: &Ruby, data: usize) -> bool {
    let is_fiber =
        running(ruby).zip(LAYOUT.get()).is_some_and(|((at, _), layout)| at == data + layout.context_in_fiber);
    // SAFETY: the GVL is held, and a Thread is typed data.
    is_fiber || data == unsafe { rb_sys::RTYPEDDATA_GET_DATA(rb_sys::rb_thread_current()) } as usize
}

/// Runs `work`, which may call methods, while thread switches, exceptions and kills from outside stay queued.
pub(super) fn uninterrupted<T>(ruby: &Ruby, work: impl FnOnce() -> T) -> Option<T> {
    let (_, mask) = running(ruby)?;
    // SAFETY: only the running fiber writes its mask, and `work` returns on the fiber that it began on.
    unsafe {
        let before = mask.read();
        mask.write(before | THREAD_SWITCH | RAISE_OR_KILL | TERMINATION);
        let result = work();
        mask.write(before);
        Some(result)
    }
}

/// A context lies inside its fiber. After the mask, it points to that fiber and then to the thread.
pub(super) fn try_out(_gvl: &Ruby) -> Checked {
    // SAFETY: the GVL is held, and both objects are typed data that is longer than what is read.
    let layout = unsafe {
        let fiber = protect(|| rb_sys::rb_fiber_current()).map_err(|error| error.to_string())?;
        let [fiber, thread] = [fiber, rb_sys::rb_thread_current()].map(|it| rb_sys::RTYPEDDATA_GET_DATA(it) as usize);
        let words = |start: usize| std::slice::from_raw_parts(start as *const usize, SEARCHED_WORDS);
        words(fiber).windows(2).position(|pair| pair == [fiber, thread]).and_then(|index| {
            let mask = fiber + index * size_of::<usize>() - size_of::<u32>();
            let pointer = words(thread).iter().position(|word| (fiber + 1..mask).contains(word))?;
            let context = words(thread)[pointer];
            ((mask as *const u32).read() & !ALL_BITS == 0).then_some(FiberLayout {
                context_in_thread: pointer * size_of::<usize>(),
                context_in_fiber: context - fiber,
                mask_in_context: mask - context,
            })
        })
    };
    expect(layout, "a fiber's fields").map(|layout| _ = LAYOUT.set(layout))
}
