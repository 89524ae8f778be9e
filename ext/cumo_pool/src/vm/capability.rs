//! What this Ruby lets the gem do. It is settled once, at load.

use super::{Checked, fibers, frames, objects, statistics};
use magnus::prelude::*;
use magnus::{Error, RArray, RHash, Ruby};
use std::sync::OnceLock;

/// The versions that CI runs. Another may have changed anything that is not public.
const TESTED_RUBIES: [&str; 5] = ["3.1", "3.2", "3.3", "3.4", "4.0"];

/// For tests: the names of capabilities to go without, with commas between them.
const WITHOUT: &str = "CUMO_POOL_TEST_WITHOUT";

/// Each may need those before it.
#[derive(Clone, Copy)]
pub enum Capability {
    /// Reading the collector's counters.
    Statistics,
    /// Reading the stack inside an allocator.
    Frames,
    /// Knowing the running fiber, and holding back its interrupts.
    Fibers,
    /// Calling the collector's methods in a postponed job.
    Pacing,
    /// Watching, walking and retyping objects.
    Scopes,
}

use Capability::*;

const ALL: [(Capability, &str, &str); 5] = [
    (Statistics, "statistics", "every collection that the pool asks for is a full one"),
    (Frames, "frames", "profiles name no lines, and small results are placed less well"),
    (Fibers, "fibers", "pacing and scopes are off too"),
    (Pacing, "pacing", "the pool collects through Ruby's public C calls"),
    (Scopes, "scopes", "scopes only yield"),
];

static OUTCOMES: [OnceLock<Checked>; ALL.len()] = [const { OnceLock::new() }; ALL.len()];

impl Capability {
    #[inline]
    pub fn is_on(self) -> bool {
        matches!(OUTCOMES[self as usize].get(), Some(Ok(())))
    }

    pub fn why_off(self) -> Option<&'static str> {
        OUTCOMES[self as usize].get()?.as_ref().err().map(String::as_str)
    }

    fn needed(self) -> Checked {
        self.why_off().map_or(Ok(()), |reason| Err(reason.into()))
    }

    fn try_out(self, ruby: &Ruby) -> Checked {
        match self {
            Statistics => statistics::try_out(ruby),
            Frames => frames::try_out(ruby),
            Fibers => tested_version(ruby).and_then(|()| fibers::try_out(ruby)),
            Pacing => Fibers.needed().and(Statistics.needed()).and_then(|()| default_collector(ruby)),
            Scopes => {
                Fibers.needed().and(Statistics.needed()).and(Frames.needed())?;
                default_collector(ruby).and_then(|()| objects::try_out(ruby))
            }
        }
    }
}

fn tested_version(ruby: &Ruby) -> Checked {
    let constant = |name| ruby.class_object().const_get::<_, String>(name).unwrap_or_default();
    let (engine, version) = (constant("RUBY_ENGINE"), constant("RUBY_VERSION"));
    let series = version.rsplit_once('.').map_or("", |(series, _)| series);
    let is_tested = engine == "ruby" && TESTED_RUBIES.contains(&series);
    is_tested.then_some(()).ok_or_else(|| format!("this gem has not been tested on {engine} {version}"))
}

/// Before Ruby 3.4 there is no other, and no way to ask.
fn default_collector(ruby: &Ruby) -> Checked {
    let ask = || ruby.module_gc().funcall::<_, _, RHash>("config", ())?.lookup(ruby.sym_new("implementation"));
    match cfg!(ruby_gte_3_4).then(ask).transpose().map_err(|error| error.to_string())? {
        Some(Some::<String>(name)) if name != "default" => Err(format!("the collector is {name}, not Ruby's default")),
        _ => Ok(()),
    }
}

pub fn settle(ruby: &Ruby) {
    let without = std::env::var(WITHOUT).unwrap_or_default();
    for (capability, name, _) in ALL {
        let is_refused = without.split(',').any(|refused| refused == name);
        let outcome = if is_refused { Err(format!("{WITHOUT} names {name}")) } else { capability.try_out(ruby) };
        OUTCOMES[capability as usize].get_or_init(|| outcome);
    }
}

/// The name of each, why it is off or nil, and what follows from its being off.
pub fn describe_all(ruby: &Ruby) -> Result<RArray, Error> {
    Ok(ruby.ary_from_iter(ALL.map(|(capability, name, loss)| (name, capability.why_off(), loss))))
}
