//! What a scope does once its block has returned.

use super::members::Count;
use super::proof::Standing;
use super::walk::{self, Reached};
use super::{FREED_AT, Run, ScopeMode, USES_STREAMS, members, mode};
use crate::ruby::process;
use crate::vm::objects;
use crate::vm::{collect, has_ractors, stacks, statistics};
use crate::{cumo, gc};
use cumo_pool_core::pacer::{Collection, LEAST, MIN_ALLOWANCE, SMALL_HEAP_CEILING, SMALL_HEAP_OBJECTS};
use magnus::prelude::*;
use magnus::value::LazyId;
use magnus::{Error, RModule, RString, Ruby, Value};
use std::sync::atomic::Ordering::Relaxed;

static FREE: LazyId = LazyId::new("free");

pub(super) fn init(ruby: &Ruby) {
    LazyId::force(&FREE, ruby);
}

impl Run {
    #[inline(always)]
    pub(super) fn finish(&self, ruby: &Ruby, roots: [Value; 3]) -> Result<(), Error> {
        let count = members::count(self.id);
        let standing = self.site.standing(count.made);
        if standing != Standing::Proved || count.is_partial {
            // The frames of the collection will lie where the block's calls have left their arrays' addresses.
            stacks::wipe();
        }
        self.settle(ruby, roots, standing, count)
    }

    #[inline(never)]
    fn settle(&self, ruby: &Ruby, roots: [Value; 3], standing: Standing, count: Count) -> Result<(), Error> {
        let spared = self.spared(ruby, roots);
        let can_judge = !spared.is_partial && (self.sees_uses && !has_ractors() || mode() == ScopeMode::Check);
        let is_done = match standing {
            Standing::Proved if can_judge => self.free_at_once(ruby, &spared).map(|()| !count.is_partial)?,
            Standing::OnProbation if can_judge && self.leaves_it_to_enclosing(ruby, count) => {
                std::iter::from_fn(|| members::pop(self.id)).for_each(|(at, member)| members::pass_on(at, member));
                true
            }
            Standing::OnProbation if can_judge && !count.is_partial => {
                self.try_by_collection(ruby, &spared, count.made)?
            }
            _ => {
                while self.next_garbage(ruby, &spared).is_some() {}
                standing == Standing::LetsArraysOut
            }
        };
        // The end of a scope is a good time to collect, because none of its temporaries can grow old.
        let has_left_some = ruby.gc_count() != self.collections && level() - self.level >= MIN_ALLOWANCE as i64;
        if !is_done && (has_left_some || gc::is_worth_collecting()) {
            collect(ruby, Collection::Minor)?;
        }
        self.collect_replaced(ruby, &spared)
    }

    /// On a large heap four collections for each inner scope cost more than they save, so the enclosing scope's
    /// probation covers their arrays too. That spares a transformer 23 of its 36 collections.
    fn leaves_it_to_enclosing(&self, ruby: &Ruby, count: Count) -> bool {
        let is_costly = statistics::marked_slots(ruby) > SMALL_HEAP_OBJECTS && !gc::is_worth_collecting();
        is_costly && count.is_nested && mode() == ScopeMode::On && !self.site.has_escapes(count.made)
    }

    /// Never inlined, like the next two, so that no member's address stays in a frame above a collection.
    #[inline(never)]
    fn spared(&self, ruby: &Ruby, roots: [Value; 3]) -> Reached {
        let members = members::of_scope(self.id).into_iter().map(|member| member.object(ruby));
        walk::reach(ruby, &members.filter(|member| member.is_frozen()).chain(roots).collect::<Vec<_>>(), self.block_of)
    }

    /// Takes members out of the scope up to the next that has memory of its own and is not spared. Until then another
    /// thread's use, or a collection, can still take it away. Those that are spared pass to the enclosing scope.
    #[inline(never)]
    fn next_garbage(&self, ruby: &Ruby, spared: &Reached) -> Option<Value> {
        std::iter::from_fn(|| members::pop(self.id)).find_map(|(address, member)| {
            let object = address.object(ruby);
            let block = (self.block_of)(object);
            if spared.may_include(address, block) || object.is_frozen() {
                (!spared.is_partial).then(|| members::pass_on(address, member));
                return None;
            }
            (block != 0 && !objects::data_type(object).is_some_and(cumo::is_view)).then_some(object)
        })
    }

    /// Gives a WeakMap of what the scope would free, if there is anything.
    #[inline(never)]
    fn watch_garbage(&self, ruby: &Ruby, spared: &Reached) -> Result<Option<Value>, Error> {
        let garbage = ruby.ary_new();
        std::iter::from_fn(|| self.next_garbage(ruby, spared)).try_for_each(|object| garbage.push(object))?;
        (!garbage.is_empty()).then(|| helpers(ruby)?.funcall("watch", (garbage,))).transpose()
    }

    /// Says whether that has left nothing to collect.
    fn try_by_collection(&self, ruby: &Ruby, spared: &Reached, made: usize) -> Result<bool, Error> {
        let watched = self.watch_garbage(ruby, spared)?;
        let is_whole = !members::count(self.id).is_partial;
        let Some(watched) = watched else { return Ok(is_whole) };
        if collect(ruby, Collection::Minor)? && is_whole {
            self.site.judge(made, helpers(ruby)?.funcall("survivor", (watched,))?);
        }
        Ok(true)
    }

    fn free_at_once(&self, ruby: &Ruby, spared: &Reached) -> Result<(), Error> {
        let mut line: Option<RString> = None;
        while let Some(object) = self.next_garbage(ruby, spared) {
            let line = *line.get_or_insert_with(|| ruby.str_new(&self.site.line()));
            if !objects::data_type(object).is_some_and(cumo::is_array) {
                object.funcall::<_, _, Value>("free_for_scope", (line,))?;
                continue;
            }
            // An interrupt can arrive as `free` returns, so the line is noted first.
            objects::set_variable(object, &FREED_AT, line.as_value())?;
            if !object.funcall::<_, _, bool>(*FREE, ())? {
                // It borrows a String, as after `Marshal.load`, and stays usable.
                objects::set_variable(object, &FREED_AT, ruby.qnil().as_value())?;
            }
        }
        Ok(())
    }

    /// What `state:` has dropped is likely to be garbage, and is often old. Much of it is worth a collection, and if
    /// it is also a large part of all that is held, a major one.
    fn collect_replaced(&self, ruby: &Ruby, spared: &Reached) -> Result<(), Error> {
        let Some(runtime) = process::started().filter(|_| !self.state_before.is_empty()) else { return Ok(()) };
        let replaced = self.state_before.iter().filter(|block| !spared.blocks.contains(block));
        let held =
            || replaced.clone().filter_map(|&at| runtime.defaults.block_around(at)).map(|it| it.0.size).sum::<u64>();
        if held() >= SMALL_HEAP_CEILING.min(runtime.gauge.allowance().max(LEAST)) {
            collect(ruby, Collection::Minor)?;
            if held() >= SMALL_HEAP_CEILING.max(runtime.gauge.level().max(0) as u64 / 4) && gc::allows_majors() {
                collect(ruby, Collection::Major)?;
            }
        }
        Ok(())
    }
}

pub(super) fn level() -> i64 {
    process::started().map_or(0, |runtime| runtime.gauge.level())
}

/// What scopes leave to Ruby code.
pub fn helpers(ruby: &Ruby) -> Result<RModule, Error> {
    ruby.class_object().const_get::<_, RModule>("CumoPool")?.const_get("Scopes")
}

/// Says whether it could. A block goes back to its own stream with no wait, and another may still be using it.
#[inline(always)]
fn collect(ruby: &Ruby, collection: Collection) -> Result<bool, Error> {
    stacks::wipe();
    let may_collect = !collect::is_disabled(ruby) && (!USES_STREAMS.load(Relaxed) || cumo::wait_for_device(ruby));
    let runtime = process::started().filter(|_| may_collect);
    runtime.map(|runtime| gc::collect_now(ruby, runtime, collection)).transpose().map(|ran| ran.is_some())
}
