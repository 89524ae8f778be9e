//! What a scope does once its block has returned: spare, then free.

use super::registry::{Registry, Role, ScopeId};
use super::walk::{self, Reach};
use super::{ScopeMode, check, mode, state};
use crate::gc;
use crate::vm::objects::while_still;
use crate::vm::release::{self, Release};
use crate::vm::watchlist::{Key, Watcher};
use magnus::prelude::*;
use magnus::{Error, RModule, Ruby, Value};

pub fn finish(ruby: &Ruby, id: ScopeId, roots: [Value; 3]) -> Result<(), Error> {
    if spare(ruby, id, roots) {
        state::vet_strangers(ruby, id)?;
    }
    if mode() == ScopeMode::Check {
        return check::report_held(ruby, id);
    }
    let freed = release::free_each(ruby, |registry: &mut Registry| {
        next_doomed(registry, id).map(|(key, role)| match role {
            Role::Buffer => (key, Release::By(free_buffer)),
            _ => (key, Release::ByMethod(empty_twin)),
        })
    })?;
    Registry::with(|registry| registry.learn(id, freed));
    Ok(())
}

/// Says whether the scope's state has strangers in it. Never inlined, so that no member's address is left where
/// the check's collection would find it.
#[inline(never)]
fn spare(ruby: &Ruby, id: ScopeId, roots: [Value; 3]) -> bool {
    let (mut index_bytes, mut has_strangers) = (0, false);
    while_still(ruby, |still| {
        Registry::with(|registry| {
            let (scope, mut lasting, mut views) = (registry.scopes.get(&id)?, Vec::new(), Vec::new());
            for &ticket in scope.made.iter().chain(&scope.earlier) {
                let Some((member, object)) = registry.members.look(still, ticket.key) else { continue };
                let Some(object) = object.filter(|_| ticket.is_for(member) && !member.is_kept) else { continue };
                member.is_kept = object.is_frozen() || member.is_used_elsewhere;
                lasting.extend(member.is_kept.then_some(object));
                has_strangers |= member.is_stranger;
                views.extend((member.role == Role::View).then_some((ticket.key, object)));
            }
            for (object, _) in walk::reached(still, lasting, Reach::All) {
                registry.members.note(object.key).into_iter().for_each(|member| member.is_kept = true);
            }
            let reached = walk::reached(still, roots.into_iter().filter_map(|root| still.live(root)), Reach::All);
            reached.into_iter().for_each(|(object, _)| registry.spare(id, object.key));
            // Any later use of a view shows at its base. Forgetting it keeps the list short, and so in the cache.
            for (key, view) in views {
                if registry.members.note(key).is_some_and(|member| member.spared_by != id) {
                    index_bytes += view.size();
                    registry.members.unwatch(still, key);
                }
            }
            Some(())
        })
    });
    // A view may have escaped and may be used again, so the indices that it owns have to wait for the GC.
    gc::report_garbage(index_bytes);
    has_strangers
}

/// Takes the next array or buffer that nothing has spared off the scope's lists.
pub fn next_doomed(registry: &mut Registry, id: ScopeId) -> Option<(Key, Role)> {
    let scope = registry.scopes.get_mut(&id)?;
    std::iter::from_fn(|| scope.made.pop().or_else(|| scope.earlier.pop())).find_map(|ticket| {
        let member = registry.members.note(ticket.key).filter(|member| ticket.is_for(member))?;
        (member.role != Role::View && member.may_be_freed_by(id)).then_some((ticket.key, member.role))
    })
}

fn free_buffer(_: &Ruby, buffer: Value) -> Result<(), Error> {
    buffer.funcall::<_, _, Value>("free_for_scope", ()).map(drop)
}

/// An array that borrows a String, as after `Marshal.load`, has nothing to free and would go on showing its values.
fn empty_twin(ruby: &Ruby, array: Value) -> Result<Option<Value>, Error> {
    let borrows = while_still(ruby, |still| {
        let mut strings = 0;
        still.each_variable(still.live(array)?, |value| strings += usize::from(value.is_string()));
        Some(strings > 0)
    });
    let gem = || ruby.class_object().const_get::<_, RModule>("CumoPool")?.const_get::<_, RModule>("Scopes");
    borrows.flatten().filter(|&borrows| borrows).map(|_| gem()?.funcall("empty_like", (array,))).transpose()
}
