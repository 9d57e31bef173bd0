//! What a checkpoint keeps of its environment's spaces, so that it is not resumed in others.

use crate::sections::{self, Sections};
use fitgrad_common::actions::{Actions, Slot};
use fitgrad_common::policy::{Network, Tabular};
use fitgrad_common::spaces::{Axis, Spaces, Spec};
use fitgrad_common::{Result, refuse};
use serde::{Deserialize, Serialize};

/// The size of a space in words, and a checksum of its bounds and labels that no later release may compute differently.
#[derive(Serialize, Deserialize)]
struct Side {
    words: String,
    checksum: u32,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Outline {
    observations: Side,
    actions: Side,
    signals: Side,
}

impl Side {
    fn new(words: String, numbers: impl IntoIterator<Item = [f64; 3]>, labels: &[String]) -> Self {
        let mut sum = crc32fast::Hasher::new();
        numbers.into_iter().flatten().for_each(|number| sum.update(&number.to_le_bytes()));
        labels.iter().flat_map(|label| [label.as_bytes(), &[0]]).for_each(|bytes| sum.update(bytes));
        Self { words, checksum: sum.finalize() }
    }
}

fn sides(spaces: &Spaces) -> [Side; 2] {
    match spaces {
        Spaces::Table(table) => {
            let pairs = table.pairs.iter().map(|&(state, action)| [0.0, state.into(), action.into()]);
            let states = Side::new(format!("{} states", table.states.len()), [], &table.states);
            [states, Side::new(format!("{} options", table.actions.len()), pairs, &table.actions)]
        }
        Spaces::Vector(spaces) => {
            let axes = spaces.axes.iter().map(|axis| match *axis {
                Axis::Real(bounds) => bounds.map_or([0.0; 3], |(low, high)| [1.0, low.into(), high.into()]),
                Axis::Whole(first, count) => [2.0, first as f64, count.into()],
            });
            let slots = spaces.slots().into_iter().map(|slot| match slot {
                Slot::Quantity { low, high, is_whole } => [is_whole.into(), low, high],
                Slot::Choice { first, count } => [2.0, first as f64, count.into()],
            });
            let words = match &spaces.actions {
                Actions::Discrete(labels) => format!("{} options", labels.len()),
                Actions::Box(bounds) => format!("{} real numbers", bounds.len()),
                all => format!("{} options and {} real numbers", all.options(), all.bounds().len()),
            };
            [Side::new(format!("{} numbers", spaces.axes.len()), axes, &[]), Side::new(words, slots, &[])]
        }
    }
}

impl Outline {
    pub(super) fn of(spec: &Spec) -> Self {
        let [observations, actions] = sides(&spec.spaces);
        let names: Vec<&str> = spec.signals.iter().map(|signal| signal.name.as_str()).collect();
        Self { observations, actions, signals: Side::new(names.join(", "), [], &[]) }
    }

    /// What the policy of a checkpoint that kept no outline shows: the sizes, where those are the environment's own.
    fn of_policy(sections: &Sections, spec: &Spec) -> Option<Self> {
        let spaces = match (sections.get::<Tabular>(sections::TABLE), &spec.spaces) {
            (Ok(Some(policy)), _) => Spaces::Table(policy.table),
            (_, Spaces::Vector(_)) => Spaces::Vector(sections.get::<Network>(sections::NETWORK).ok()??.spaces),
            _ => return None,
        };
        let mut outline = Self::of(spec);
        [outline.observations.words, outline.actions.words] = sides(&spaces).map(|side| side.words);
        Some(outline)
    }

    /// Refuses a `spec` that is not the one which `sections` were written for.
    pub(super) fn require_same(sections: &Sections, spec: &Spec) -> Result<()> {
        let Some(then) = sections.get::<Self>(sections::SPACES)?.or_else(|| Self::of_policy(sections, spec)) else {
            return Ok(());
        };
        let now = Self::of(spec);
        for (what, then, now) in [
            ("observations", then.observations, now.observations),
            ("actions", then.actions, now.actions),
            ("signals", then.signals, now.signals),
        ] {
            let change = match then.words == now.words {
                true if then.checksum == now.checksum => continue,
                true => "have other bounds or labels".to_owned(),
                false => format!("were {} and are now {}", then.words, now.words),
            };
            refuse!("cannot resume: the environment's spaces changed. Its {what} {change}; restore it, or choose another --out");
        }
        Ok(())
    }
}
