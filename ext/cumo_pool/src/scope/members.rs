//! The open scopes, and the arrays and buffers that each has made since the last collection.
//!
//! A member is only an address, so a scope keeps nothing alive. Each collection empties every scope, and so a listed
//! object has been neither swept nor moved. A member that another fiber or stream uses is left to the GC.

use crate::vm::Held;
use crate::vm::objects::{self, Address};
use cumo_pool_core::base::fork::PerProcess;
use cumo_pool_core::base::sync::Mutex;
use magnus::{Ruby, Value};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// A forked child starts with no scopes, so it frees nothing that it inherited.
static REGISTRY: PerProcess<Mutex<Registry>> = PerProcess::empty();

/// Over all fibers. Each one sees its own scopes counted, which is all that it needs.
static OPEN_SCOPES: AtomicUsize = AtomicUsize::new(0);

/// Digests of uses that the registry has heard of. Cumo checks an array's type many times in each operation.
static KNOWN_USES: [AtomicU64; 256] = [const { AtomicU64::new(0) }; 256];

#[derive(Clone, Copy)]
pub struct Member {
    scope: usize,
    fiber: Address,
    stream: usize,
}

/// What a run has come to.
#[derive(Clone, Copy, Default)]
pub struct Count {
    /// The objects made in it, those of inner scopes included.
    pub made: usize,
    /// Some of those have been forgotten, and so cannot be judged.
    pub is_partial: bool,
    pub is_nested: bool,
}

struct OpenScope {
    enclosing: Option<usize>,
    listed: Vec<Address>,
    count: Count,
}

#[derive(Default)]
struct Registry {
    members: FxHashMap<Address, Member>,
    scopes: FxHashMap<usize, OpenScope>,
    innermost: FxHashMap<Address, usize>,
}

/// `work` must not call Ruby: the GC takes this lock.
fn with<T>(work: impl FnOnce(&mut Registry) -> T) -> T {
    work(&mut REGISTRY.get_or_init(Mutex::default).lock())
}

impl Registry {
    fn add(&mut self, object: Address, member: Member) -> Option<&mut OpenScope> {
        let scope = self.scopes.get_mut(&member.scope)?;
        scope.listed.push(object);
        self.members.insert(object, member);
        Some(scope)
    }

    fn pop(&mut self, id: usize) -> Option<(Address, Member)> {
        std::iter::from_fn(|| self.scopes.get_mut(&id)?.listed.pop()).find_map(|object| {
            self.members.get(&object).filter(|member| member.scope == id)?;
            self.members.remove_entry(&object)
        })
    }

    fn forget(&mut self, id: usize) {
        if std::iter::from_fn(|| self.pop(id)).count() > 0 {
            self.scopes.entry(id).and_modify(|scope| scope.count.is_partial = true);
        }
    }

    /// Innermost first.
    fn scopes_of(&self, fiber: Address) -> Vec<usize> {
        std::iter::successors(self.innermost.get(&fiber).copied(), |id| self.scopes.get(id)?.enclosing).collect()
    }
}

/// Dropping it leaves to the GC whatever the scope still holds.
pub struct Opened {
    pub id: usize,
    fiber: Address,
}

impl Opened {
    pub fn on(fiber: Address) -> Self {
        // Never reused, so an id from before a fork finds nothing in the child.
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let id = NEXT.fetch_add(1, Relaxed);
        OPEN_SCOPES.fetch_add(1, Relaxed);
        with(|registry| {
            let enclosing = registry.innermost.insert(fiber, id);
            let count = Count { is_nested: enclosing.is_some(), ..Count::default() };
            registry.scopes.insert(id, OpenScope { enclosing, count, listed: Vec::new() });
        });
        Self { id, fiber }
    }
}

impl Held for Opened {
    fn marked(&self) {
        with(|registry| registry.forget(self.id));
    }
}

impl Drop for Opened {
    /// The scopes of an abandoned fiber go in any order.
    fn drop(&mut self) {
        OPEN_SCOPES.fetch_sub(1, Relaxed);
        with(|registry| {
            registry.forget(self.id);
            let Some(OpenScope { enclosing, count, .. }) = registry.scopes.remove(&self.id) else { return };
            let outer = enclosing.and_then(|id| {
                let outer = &mut registry.scopes.get_mut(&id)?.count;
                (outer.made, outer.is_partial) = (outer.made + count.made, outer.is_partial || count.is_partial);
                Some(id)
            });
            if registry.innermost.get(&self.fiber) == Some(&self.id) {
                registry.innermost.remove(&self.fiber);
                registry.innermost.extend(outer.map(|id| (self.fiber, id)));
            }
        });
    }
}

#[inline]
pub fn is_any_open() -> bool {
    OPEN_SCOPES.load(Relaxed) != 0
}

/// Says whether this use is news. An object has one slot, so nothing carries over from an earlier one at its address.
#[inline]
fn remember(object: Address, fiber: Address, stream: usize) -> bool {
    let slot = &KNOWN_USES[FxBuildHasher.hash_one(object) as usize % KNOWN_USES.len()];
    let digest = FxBuildHasher.hash_one((object, fiber, stream));
    (slot.load(Relaxed) != digest).then(|| slot.store(digest, Relaxed)).is_some()
}

/// Gives a new array or buffer to the innermost scope of the running fiber.
pub fn adopt(ruby: &Ruby, object: Value, stream: usize) {
    let (fiber, object) = (objects::fiber(ruby), Address::of(object));
    remember(object, fiber, stream);
    with(|registry| {
        let member = Member { scope: *registry.innermost.get(&fiber)?, fiber, stream };
        registry.add(object, member).map(|scope| scope.count.made += 1)
    });
}

#[inline]
pub fn used(ruby: &Ruby, object: Address, stream: usize) {
    let fiber = objects::fiber(ruby);
    if remember(object, fiber, stream) {
        with(|registry| {
            registry.members.get(&object).filter(|member| (member.fiber, member.stream) != (fiber, stream))?;
            registry.members.remove(&object)
        });
    }
}

pub fn leave_to_gc(object: Address) {
    with(|registry| registry.members.remove(&object));
}

/// For when the running fiber has queued work on another stream, with operands that are not known.
pub fn leave_all_to_gc(ruby: &Ruby) {
    let fiber = objects::fiber(ruby);
    with(|registry| registry.scopes_of(fiber).into_iter().for_each(|id| registry.forget(id)));
}

pub fn of_scope(id: usize) -> Vec<Address> {
    with(|registry| registry.scopes.get(&id).map(|scope| scope.listed.clone()).unwrap_or_default())
}

pub fn of_fiber(fiber: Address) -> Vec<Address> {
    with(|registry| registry.scopes_of(fiber)).into_iter().flat_map(of_scope).collect()
}

pub fn count(id: usize) -> Count {
    with(|registry| registry.scopes.get(&id).map(|scope| scope.count).unwrap_or_default())
}

/// Takes the next member out of a scope.
pub fn pop(id: usize) -> Option<(Address, Member)> {
    with(|registry| registry.pop(id))
}

/// Gives a member that was taken out of its scope to the enclosing one.
pub fn pass_on(object: Address, member: Member) {
    with(|registry| {
        let scope = registry.scopes.get(&member.scope)?.enclosing?;
        registry.add(object, Member { scope, ..member }).map(drop)
    });
}
