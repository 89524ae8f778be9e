//! `CUMO_MEMORY_POOL_SCOPE=check`: freeing nothing, and reporting what would have gone wrong.
//!
//! An array that is used after its scope would have freed it is a sure fault. One that is only still held may be
//! used on another path, or never.

use super::registry::{Registry, ScopeId, Ticket};
use super::{ending, say};
use crate::vm::watchlist::{self, Watcher};
use crate::vm::{frames, stacks};
use cumo_pool_core::base::fork::{self, PerProcess};
use cumo_pool_core::base::sync::Mutex;
use magnus::error::ErrorType;
use magnus::prelude::*;
use magnus::{Error, RModule, Ruby, Value, function};
use rustc_hash::FxHashSet;

const CURE: &str = "Return it from the block, list its holder in keep:, or pass it to CumoPool.keep";

static CHECKER: PerProcess<Mutex<Checker>> = PerProcess::empty();

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Finding {
    Used,
    Held,
    LeftEarly,
}

struct Checker {
    scopes: u64,
    said: FxHashSet<(Finding, String)>,
    /// The stacks whose survivors have been looked for. A search takes as long as many collections.
    searched: FxHashSet<u32>,
}

fn with_checker<T>(work: impl FnOnce(&mut Checker) -> T) -> T {
    let fresh = || Checker { scopes: 0, said: FxHashSet::default(), searched: FxHashSet::default() };
    work(&mut CHECKER.get_or_init(|| Mutex::new(fresh())).lock())
}

impl Checker {
    fn line(&self, _stack: u32) -> String {
        "an unknown line".into()
    }

    /// The start of a sentence about what this stack made.
    fn subject(&self, stack: u32) -> String {
        format!("{}: an array or buffer from here", self.line(stack))
    }

    fn say_once(&mut self, finding: Finding, text: String) {
        if self.said.insert((finding, text.clone())) {
            say(format_args!("{text}"));
        }
    }
}

/// It runs no Ruby code and makes no Ruby object.
pub fn current_stack(_ruby: &Ruby) -> u32 {
    0
}

/// `exit` is how a scope that had something to free was left, unless it returned.
pub fn count_scope(ruby: &Ruby, exit: Option<&Error>) {
    let jump = exit.filter(|exit| matches!(exit.error_type(), ErrorType::Jump(_))).map(|_| current_stack(ruby));
    with_checker(|checker| {
        checker.scopes += 1;
        if let Some(line) = jump.map(|stack| checker.line(stack)) {
            let text = format!("{line}: this scope was left by return, break or throw, and so frees nothing. Use next");
            checker.say_once(Finding::LeftEarly, text);
        }
    });
}

pub fn report_use(ruby: &Ruby, made: u32) {
    let used = current_stack(ruby);
    with_checker(|checker| {
        let (subject, line) = (checker.subject(made), checker.line(used));
        let text = format!("{subject} is USED at {line} after its scope, and would raise FreedError. {CURE}");
        checker.say_once(Finding::Used, text);
    });
}

/// Marks what the scope would free. What survives a full collection is then looked for from the program's variables.
pub fn report_held(ruby: &Ruby, id: ScopeId) -> Result<(), Error> {
    // An array from before any scope is known only by the scope whose state dropped it.
    let here = current_stack(ruby);
    let mut condemned: Vec<(Ticket, u32)> = Registry::with(|registry| {
        let mut next = || {
            let (key, _) = ending::next_doomed(registry, id)?;
            let member = registry.members.note(key)?;
            member.is_condemned = true;
            Some((Ticket::new(key, member), *member.stack.get_or_insert(here)))
        };
        std::iter::from_fn(&mut next).collect()
    });
    with_checker(|checker| condemned.retain(|(_, stack)| !checker.searched.contains(stack)));
    if condemned.is_empty() {
        return Ok(());
    }
    stacks::wipe();
    let _: Value = ruby.module_gc().funcall("start", ())?;
    let (survivors, mut stacks) = (ruby.ary_new(), Vec::new());
    for (ticket, stack) in condemned.into_iter().rev() {
        let survivor = watchlist::fetch(ruby, |still| {
            Registry::with(|registry| registry.members.look(still, ticket.key).filter(|it| ticket.is_for(it.0))?.1)
        });
        survivor.map(|survivor| survivors.push(survivor).map(|()| stacks.push(stack))).transpose()?;
    }
    if stacks.is_empty() {
        return Ok(());
    }
    let gem: RModule = ruby.class_object().const_get("CumoPool")?;
    let holders: Vec<Option<String>> =
        gem.const_get::<_, Value>("ScopeCheck")?.funcall("holders", (survivors, frames::bindings(ruby)?))?;
    with_checker(|checker| {
        checker.searched.extend(&stacks);
        for (stack, holder) in stacks.into_iter().zip(holders).filter_map(|(stack, holder)| Some((stack, holder?))) {
            let subject = checker.subject(stack);
            let text = format!("{subject} is still held by {holder}. Its scope would free it. If it is needed: {CURE}");
            checker.say_once(Finding::Held, text);
        }
    });
    Ok(())
}

fn report_count() {
    with_checker(|checker| {
        let count = |wanted| checker.said.iter().filter(|(finding, _)| *finding == wanted).count();
        let [used, held, left] = [Finding::Used, Finding::Held, Finding::LeftEarly].map(count);
        let (scopes, plural) = (checker.scopes, if checker.scopes == 1 { "" } else { "s" });
        if scopes > 0 || !fork::is_child() {
            say(format_args!(
                "checked {scopes} scope{plural}: {used} used after their scope, {held} still held, {left} left early"
            ));
        }
    });
}

pub fn init(native: RModule) -> Result<(), Error> {
    native.define_singleton_method("check_finish", function!(report_count, 0))
}
