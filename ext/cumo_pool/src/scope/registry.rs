//! The open scopes, and what is known of each watched object. It never looks inside a Ruby object.

use super::forecast::{Forecasts, Site};
use crate::cumo;
use crate::gc;
use crate::vm::fibers::Strand;
use crate::vm::types::DataType;
use crate::vm::watchlist::{Key, Watchable, Watcher, Watchlist};
use cumo_pool_core::base::fork::PerProcess;
use cumo_pool_core::base::sync::Mutex;
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Never reused, so an id from before a fork finds nothing in the child.
pub type ScopeId = usize;

const NO_SCOPE: ScopeId = 0;

/// A longer list is not kept for reuse: it is 64 KiB.
const MOST_SPARE_TICKETS: usize = 4096;

/// A forked child starts with no scopes, so it frees nothing that it inherited.
static REGISTRY: PerProcess<Mutex<Registry>> = PerProcess::empty();

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Array,
    /// It stands or falls with its base. It is watched so that freezing it, or using it elsewhere, spares the base.
    View,
    Buffer,
}

impl Role {
    /// Nothing for a type that scopes leave alone.
    pub fn of(data_type: &DataType) -> Option<Self> {
        if cumo::is_array(data_type) {
            Some(if cumo::is_view(data_type) { Self::View } else { Self::Array })
        } else {
            (data_type.name() == b"CumoPool::Buffer").then_some(Self::Buffer)
        }
    }
}

/// Where an object was made.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Home {
    pub strand: Strand,
    pub stream: usize,
}

pub struct Member {
    pub role: Role,
    pub home: Home,
    /// Tells it from earlier objects with the same key.
    serial: u64,
    /// If that scope has ended, the object is in the GC's care.
    scope: ScopeId,
    /// The latest scope whose result or roots reached it.
    pub spared_by: ScopeId,
    /// No scope may free it.
    pub is_kept: bool,
    pub is_used_elsewhere: bool,
    /// It was first seen long after it was made, so some of its uses were not.
    pub is_stranger: bool,
    /// While scopes are being checked: the stack that made it, and whether a scope would have freed it.
    pub stack: Option<u32>,
    pub is_condemned: bool,
}

impl Member {
    pub fn new(role: Role, home: Home) -> Self {
        Self {
            role,
            home,
            serial: 0,
            scope: NO_SCOPE,
            spared_by: NO_SCOPE,
            is_kept: false,
            is_used_elsewhere: false,
            is_stranger: false,
            stack: None,
            is_condemned: false,
        }
    }

    pub fn may_be_freed_by(&self, scope: ScopeId) -> bool {
        !(self.is_kept || self.is_used_elsewhere || self.is_condemned || self.spared_by == scope)
    }
}

/// Names one object. It is void once that has died or been freed.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub key: Key,
    serial: u64,
}

impl Ticket {
    pub fn new(key: Key, member: &Member) -> Self {
        Self { key, serial: member.serial }
    }

    pub fn is_for(self, member: &Member) -> bool {
        self.serial == member.serial
    }
}

pub struct OpenScope {
    strand: Strand,
    enclosing: ScopeId,
    /// What the block made, and what inner scopes spared.
    pub made: Vec<Ticket>,
    /// What its state reached as it began.
    pub earlier: Vec<Ticket>,
    site: Site,
    promised: u64,
    /// Of what it made, and the GC took first.
    collected_bytes: u64,
}

#[derive(Default)]
pub struct Registry {
    pub members: Watchlist<Self>,
    pub scopes: FxHashMap<ScopeId, OpenScope>,
    innermost: FxHashMap<Strand, ScopeId>,
    forecasts: Forecasts,
    last_serial: u64,
    /// The empty list of a scope that has ended, which saves the next one growing its own.
    spare_list: Vec<Ticket>,
}

impl Watcher for Registry {
    type Note = Member;

    /// `work` must not call Ruby: the GC takes this lock.
    fn with<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        work(&mut REGISTRY.get_or_init(Mutex::default).lock())
    }

    fn list(&mut self) -> &mut Watchlist<Self> {
        &mut self.members
    }

    fn died(&mut self, member: Member, bytes: u64) {
        if let Some(scope) = self.scopes.get_mut(&member.scope).filter(|_| member.role != Role::View) {
            scope.collected_bytes += bytes;
        }
    }
}

impl Registry {
    pub fn open(&mut self, strand: Strand, site: Site, earlier: Vec<Ticket>) -> ScopeId {
        static NEXT: AtomicUsize = AtomicUsize::new(NO_SCOPE + 1);
        let id = NEXT.fetch_add(1, Relaxed);
        let enclosing = self.innermost.insert(strand, id).unwrap_or(NO_SCOPE);
        let (made, promised) = (std::mem::take(&mut self.spare_list), self.forecasts.expected(site));
        gc::promise(promised as i64);
        self.scopes.insert(id, OpenScope { strand, enclosing, made, earlier, site, promised, collected_bytes: 0 });
        id
    }

    pub fn innermost(&self, strand: Strand) -> Option<ScopeId> {
        self.innermost.get(&strand).copied()
    }

    /// New objects go to the enclosing scope again. Returns whether this one has anything to free.
    pub fn leave(&mut self, id: ScopeId) -> bool {
        let Some(scope) = self.scopes.get(&id) else { return false };
        if self.scopes.contains_key(&scope.enclosing) {
            self.innermost.insert(scope.strand, scope.enclosing);
        } else {
            self.innermost.remove(&scope.strand);
        }
        !(scope.made.is_empty() && scope.earlier.is_empty())
    }

    /// Returns whether the scope existed. Those of an abandoned fiber go in any order, without leaving first.
    pub fn remove(&mut self, id: ScopeId) -> bool {
        if self.scopes.get(&id).is_some_and(|scope| self.innermost(scope.strand) == Some(id)) {
            self.leave(id);
        }
        let Some(OpenScope { mut made, promised, .. }) = self.scopes.remove(&id) else { return false };
        gc::promise(-(promised as i64));
        if (self.spare_list.capacity()..=MOST_SPARE_TICKETS).contains(&made.capacity()) {
            made.clear();
            self.spare_list = made;
        }
        true
    }

    /// Watches an object that is not watched yet, outside any scope.
    pub fn enrol(&mut self, object: Watchable, member: Member) {
        self.enrol_in(NO_SCOPE, object, member);
    }

    pub fn enrol_in(&mut self, scope: ScopeId, object: Watchable, member: Member) {
        self.last_serial += 1;
        let member = Member { serial: self.last_serial, scope, ..member };
        let ticket = Ticket::new(object.key, &member);
        if self.members.watch(object, member) {
            self.add(scope, ticket);
        }
    }

    pub fn member(&mut self, ticket: Ticket) -> Option<&mut Member> {
        self.members.note(ticket.key).filter(|member| ticket.is_for(member))
    }

    /// Spares an object. If this scope made it, it passes to the enclosing one.
    pub fn spare(&mut self, id: ScopeId, key: Key) {
        let Some((member, scope)) = self.members.note(key).zip(self.scopes.get(&id)) else { return };
        member.spared_by = id;
        if member.scope == id {
            member.scope = scope.enclosing;
            let (enclosing, ticket) = (scope.enclosing, Ticket::new(key, member));
            self.add(enclosing, ticket);
        }
    }

    /// Notes what a scope freed at its end.
    pub fn learn(&mut self, id: ScopeId, freed: u64) {
        self.scopes.get(&id).inspect(|scope| self.forecasts.learn(scope.site, freed, scope.collected_bytes));
    }

    fn add(&mut self, id: ScopeId, ticket: Ticket) {
        let Some(OpenScope { made, .. }) = self.scopes.get_mut(&id) else { return };
        // Void tickets go whenever the list is full, so a long scope's list follows its live members.
        if made.len() == made.capacity() {
            made.retain(|ticket| self.members.note(ticket.key).is_some_and(|member| ticket.is_for(member)));
            made.reserve(made.len());
        }
        made.push(ticket);
    }
}
