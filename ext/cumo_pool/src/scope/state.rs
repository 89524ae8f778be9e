//! `state:`, which lets a scope free objects that are older than itself.
//!
//! An operation on such an array may have begun before the scope did, and may still hold its address. The uses of
//! a watched array show whether that can be on another strand. So from the first `state:` on, every new array is
//! watched, and only the older ones need a search of the other stacks.

use super::registry::{Home, Member, Registry, Role, ScopeId, Ticket};
use super::uses;
use super::walk::{self, Reach};
use crate::cumo;
use crate::vm::fibers::Strand;
use crate::vm::frames;
use crate::vm::objects::while_still;
use crate::vm::watchlist::Watcher;
use magnus::prelude::*;
use magnus::{Error, RModule, Ruby, Value};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static IN_USE: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn is_in_use() -> bool {
    IN_USE.load(Relaxed)
}

/// The objects of this strand that `state` reaches. Inside a method of Cumo's, such as `each`, there are none.
pub fn claim(ruby: &Ruby, strand: Strand, state: Value, sees_arrays: bool) -> Result<Vec<Ticket>, Error> {
    IN_USE.store(true, Relaxed);
    if frames::is_inside_c_method(ruby, "Cumo::")? {
        return Ok(Vec::new());
    }
    let home = Home { strand, stream: cumo::checked_stream(ruby)? };
    let claimed = while_still(ruby, |still| {
        let reached = walk::reached(still, still.live(state), Reach::Owned);
        Registry::with(|registry| {
            let visible = reached.into_iter().filter(|&(_, role)| sees_arrays || role == Role::Buffer);
            let tickets = visible.filter_map(|(object, role)| {
                if !object.is_watched() {
                    let mut member = Member::new(role, home);
                    // A buffer guards its own uses, and a view is never freed.
                    member.is_stranger = role == Role::Array;
                    uses::remember(object.key, home);
                    registry.enrol(object, member);
                }
                let member = registry.members.note(object.key).filter(|member| member.home.strand == strand)?;
                Some(Ticket::new(object.key, member))
            });
            tickets.collect()
        })
    });
    Ok(claimed.unwrap_or_default())
}

/// Before the scope frees arrays whose earlier uses are unknown: spares those that another thread or fiber has on
/// its stack, and waits for the streams that may have work for the rest.
pub fn vet_strangers(ruby: &Ruby, id: ScopeId) -> Result<(), Error> {
    let strangers: Vec<_> = Registry::with(|registry| {
        let earlier = registry.scopes.get(&id).map_or(Vec::new(), |scope| scope.earlier.clone());
        let is_doomed = |member: &mut Member| member.is_stranger && member.may_be_freed_by(id);
        earlier.into_iter().filter(|&ticket| registry.member(ticket).is_some_and(is_doomed)).collect()
    });
    if strangers.is_empty() {
        return Ok(());
    }
    let is_idle = !cumo::has_streams() || cumo::wait_for_device(ruby);
    let gem: RModule = ruby.class_object().const_get("CumoPool")?;
    let stacks: Value = gem.const_get::<_, RModule>("Scopes")?.funcall("threads_and_fibers", ())?;
    while_still(ruby, |still| {
        let (mut others, mut operands) = (Vec::new(), Vec::new());
        still.live(stacks).inspect(|&stacks| still.each_content(stacks, |stack| others.push(stack)));
        for stack in others.into_iter().filter(|&stack| !still.is_running(stack)) {
            still.each_marked(stack, |it| {
                operands.extend(it.native().filter(|(of, _)| cumo::is_array(of)).and(Some(it)))
            });
        }
        let in_use = walk::reached(still, operands, Reach::Owned);
        Registry::with(|registry| {
            let unsure = strangers.iter().filter(|_| !is_idle).map(|ticket| ticket.key);
            for key in in_use.iter().map(|(object, _)| object.key).chain(unsure) {
                registry
                    .members
                    .note(key)
                    .into_iter()
                    .for_each(|member| member.is_used_elsewhere |= member.is_stranger);
            }
        });
    });
    Ok(())
}
