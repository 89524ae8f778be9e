//! The open scopes and their members. It never looks inside a Ruby object.
//!
//! An adopted object has a place in `places` until it dies or its scope frees it. While it is a member,
//! `scopes[place.scope].members[place.index].data` is the key of that place.

use super::tags::{DataType, Release, Tags};
use rb_sys::VALUE;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Never reused, so an id from before a fork finds nothing in the child.
pub type ScopeId = usize;

const NO_SCOPE: ScopeId = 0;

/// A longer list is not kept for reuse: it is 160 KiB.
const MOST_SPARE_MEMBERS: usize = 4096;

pub(super) struct Member {
    /// It may be dead and not yet finalized.
    pub object: VALUE,
    /// The object's data pointer, which compaction leaves alone and its finalizer is given.
    pub data: usize,
    pub tags: &'static Tags,
    /// Where it was made, while scopes are being checked.
    pub line: Option<Arc<str>>,
}

struct Whereabouts {
    /// If that scope has ended, the object is in the GC's care.
    scope: ScopeId,
    index: usize,
    tags: &'static Tags,
}

struct OpenScope {
    fiber: VALUE,
    enclosing: ScopeId,
    members: Vec<Member>,
}

#[derive(Default)]
pub(super) struct Registry {
    scopes: FxHashMap<ScopeId, OpenScope>,
    innermost: FxHashMap<VALUE, ScopeId>,
    places: FxHashMap<usize, Whereabouts>,
    tags: FxHashMap<usize, Option<&'static Tags>>,
    /// The empty list of a scope that has ended, which saves the next one growing its own.
    spare_list: Vec<Member>,
    /// The lines that the check has warned of.
    pub reported: FxHashSet<Arc<str>>,
}

impl Registry {
    pub fn open(&mut self, fiber: VALUE) -> ScopeId {
        static NEXT: AtomicUsize = AtomicUsize::new(NO_SCOPE + 1);
        let id = NEXT.fetch_add(1, Relaxed);
        let enclosing = self.innermost.insert(fiber, id).unwrap_or(NO_SCOPE);
        self.scopes.insert(id, OpenScope { fiber, enclosing, members: std::mem::take(&mut self.spare_list) });
        id
    }

    pub fn innermost(&self, fiber: VALUE) -> Option<ScopeId> {
        self.innermost.get(&fiber).copied()
    }

    /// New objects go to the enclosing scope again. Returns whether this one has members.
    pub fn leave(&mut self, id: ScopeId) -> bool {
        let Some(scope) = self.scopes.get(&id) else { return false };
        if self.scopes.contains_key(&scope.enclosing) {
            self.innermost.insert(scope.fiber, scope.enclosing);
        } else {
            self.innermost.remove(&scope.fiber);
        }
        !scope.members.is_empty()
    }

    /// Returns whether the scope existed. Those of an abandoned fiber go in any order, without leaving first.
    pub fn remove(&mut self, id: ScopeId) -> bool {
        if self.scopes.get(&id).is_some_and(|scope| self.innermost(scope.fiber) == Some(id)) {
            self.leave(id);
        }
        let Some(OpenScope { mut members, .. }) = self.scopes.remove(&id) else { return false };
        if (self.spare_list.capacity()..=MOST_SPARE_MEMBERS).contains(&members.capacity()) {
            members.clear();
            self.spare_list = members;
        }
        true
    }

    pub fn members(&self, id: ScopeId) -> &[Member] {
        self.scopes.get(&id).map_or(&[], |scope| &scope.members)
    }

    pub fn add(&mut self, id: ScopeId, member: Member) {
        let (data, tags) = (member.data, member.tags);
        let index = self.scopes.get_mut(&id).map_or(0, |scope| {
            scope.members.push(member);
            scope.members.len() - 1
        });
        self.places.insert(data, Whereabouts { scope: id, index, tags });
    }

    /// Takes the object out of whichever scope has it.
    pub fn disown(&mut self, data: usize) {
        self.take(data);
    }

    /// Moves the object to the enclosing scope, if it is a member of this one.
    pub fn pass_out(&mut self, id: ScopeId, data: usize) {
        if self.places.get(&data).is_some_and(|place| place.scope == id)
            && let Some(member) = self.take(data)
        {
            self.add(self.scopes[&id].enclosing, member);
        }
    }

    /// Forgets the scope's last member that is whole. The swept ones after it keep their places, for their finalizers.
    pub fn pop(&mut self, id: ScopeId, is_whole: impl Fn(VALUE) -> bool) -> Option<Member> {
        let members = &mut self.scopes.get_mut(&id)?.members;
        loop {
            let member = members.pop()?;
            if is_whole(member.object) {
                self.places.remove(&member.data);
                return Some(member);
            }
            self.places.entry(member.data).and_modify(|place| place.scope = NO_SCOPE);
        }
    }

    /// Forgets a dead object. Gives nothing for one that was inherited through a fork.
    pub fn forget(&mut self, data: usize) -> Option<&'static Tags> {
        self.take(data);
        self.places.remove(&data).map(|place| place.tags)
    }

    pub fn relocate(&mut self, location: impl Fn(VALUE) -> VALUE) {
        let members = self.scopes.values_mut().flat_map(|scope| &mut scope.members);
        members.for_each(|member| member.object = location(member.object));
    }

    pub fn tags_for(
        &mut self,
        original: &'static DataType,
        release_of: impl FnOnce(&DataType) -> Option<Release>,
    ) -> Option<&'static Tags> {
        *self.tags.entry(original.as_ptr() as usize).or_insert_with(|| Tags::new(original, release_of(original)?))
    }

    fn take(&mut self, data: usize) -> Option<Member> {
        let place = self.places.get_mut(&data)?;
        let (id, index) = (std::mem::replace(&mut place.scope, NO_SCOPE), place.index);
        let members = &mut self.scopes.get_mut(&id)?.members;
        let member = members.swap_remove(index);
        if let Some(moved) = members.get(index) {
            self.places.entry(moved.data).and_modify(|place| place.index = index);
        }
        Some(member)
    }
}
