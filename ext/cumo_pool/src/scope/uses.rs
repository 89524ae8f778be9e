//! Seeing objects made and used. Cumo checks an array's type many times in each operation, so this is hot.

use super::registry::{Home, Member, Registry, Role};
use super::{OPEN_SCOPES, ScopeMode, check, mode, state};
use crate::ruby::error;
use crate::vm::watchlist::{Key, Watchable, Watcher};
use crate::vm::{fibers, frames};
use magnus::rb_sys::AsRawId;
use magnus::value::LazyId;
use magnus::{Error, Ruby, Value};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What a freed array still answers: none of these needs its memory, and error messages call `inspect`.
static HARMLESS: [LazyId; 7] = [
    LazyId::new("free"),
    LazyId::new("inspect"),
    LazyId::new("shape"),
    LazyId::new("size"),
    LazyId::new("ndim"),
    LazyId::new("byte_size"),
    LazyId::new("empty?"),
];

/// Digests of uses that the registry need not hear of again. An object has one slot, which is overwritten when
/// it is first watched, so nothing carries over from an earlier object with the same key.
static KNOWN_USES: [AtomicU64; 256] = [const { AtomicU64::new(0) }; 256];

#[inline]
fn slot_and_digest(key: Key, home: Home) -> (&'static AtomicU64, u64) {
    const ODD: [u64; 3] = [0x9E37_79B9_7F4A_7C15, 0xC2B2_AE3D_27D4_EB4F, 0xD6E8_FEB8_6659_FD93];
    let [key, strand, stream] = [key, home.strand.0, home.stream].map(|word| word as u64);
    let spread = key.wrapping_mul(ODD[0]);
    (&KNOWN_USES[(spread >> 56) as usize], spread ^ strand.wrapping_mul(ODD[1]) ^ stream.wrapping_mul(ODD[2]))
}

/// The check has to hear of every use.
pub(super) fn remember(key: Key, home: Home) {
    let (slot, digest) = slot_and_digest(key, home);
    slot.store(if mode() == ScopeMode::Check { 0 } else { digest }, Relaxed);
}

#[inline]
pub fn is_adopting() -> bool {
    OPEN_SCOPES.load(Relaxed) != 0 || state::is_in_use()
}

/// Gives a new array or buffer to the innermost scope of the running strand. It makes no Ruby object.
pub fn adopt(ruby: &Ruby, object: Value, stream: usize) -> Option<()> {
    let (object, home) = (Watchable::from_value(&object)?, Home { strand: fibers::current(ruby)?, stream });
    let mut member = Member::new(Role::of(object.data_type)?, home);
    member.stack = (mode() == ScopeMode::Check).then(|| check::current_stack(ruby));
    remember(object.key, home);
    Registry::with(|registry| match registry.innermost(home.strand) {
        Some(scope) => registry.enrol_in(scope, object, member),
        None if state::is_in_use() && member.role != Role::View => registry.enrol(object, member),
        None => {}
    });
    Some(())
}

/// Notes a use of a watched array. It makes no Ruby object.
#[inline]
pub fn used(ruby: &Ruby, key: Key, stream: usize) {
    let Some(home) = fibers::current(ruby).map(|strand| Home { strand, stream }) else { return };
    let (slot, digest) = slot_and_digest(key, home);
    if slot.load(Relaxed) != digest {
        note_use(ruby, key, home);
    }
}

#[cold]
fn note_use(ruby: &Ruby, key: Key, home: Home) {
    let is_checking = mode() == ScopeMode::Check;
    let escape = Registry::with(|registry| {
        let member = registry.members.note(key)?;
        member.is_used_elsewhere |= member.home != home;
        // What the program frees itself is not the check's business.
        member.is_kept |= is_checking && is_one_of(ruby, &HARMLESS[..1]);
        (member.is_condemned && !member.is_kept).then_some(member.stack)?
    });
    remember(key, home);
    if let Some(made) = escape.filter(|_| !is_harmless_method(ruby)) {
        check::report_use(ruby, made);
    }
}

/// The running strand has queued work on a stream other than its current one, for an array that is not known.
pub fn distrust_strand(ruby: &Ruby) {
    let strand = fibers::current(ruby);
    Registry::with(|registry| {
        registry.members.notes().for_each(|member| member.is_used_elsewhere |= Some(member.home.strand) == strand)
    });
}

pub fn is_harmless_method(ruby: &Ruby) -> bool {
    is_one_of(ruby, &HARMLESS)
}

fn is_one_of(ruby: &Ruby, methods: &[LazyId]) -> bool {
    let is_named = |(name, _)| methods.iter().any(|method| LazyId::get_inner_with(method, ruby).as_raw() == name);
    frames::current_method(ruby).is_some_and(is_named)
}

/// For a use of something that a scope has freed.
pub fn freed_error(ruby: &Ruby, what: &str) -> Error {
    let message = format!(
        "this {what} was freed at the end of a CumoPool.scope that made it, or whose state: dropped it. Return it \
         from the block, list its holder in keep:, or pass it to CumoPool.keep. A class, a module or a bare proc is \
         no holder. CUMO_MEMORY_POOL_SCOPE=check names the line that made it"
    );
    Error::new(ruby.get_inner(&error::FREED), message)
}

pub(super) fn init(ruby: &Ruby) {
    HARMLESS.iter().for_each(|method| LazyId::force(method, ruby));
}
