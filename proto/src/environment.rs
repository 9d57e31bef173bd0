//! Recipes and specs on the wire.

use crate::wire::{self, numbers, part, recipe, spec};
use fitgrad_common::actions::{Actions, Bounds, Form, Slot};
use fitgrad_common::model::Model;
use fitgrad_common::observations::Element;
use fitgrad_common::signals::{Ranges, Signal};
use fitgrad_common::spaces::{Axis, MOST_INPUTS, Part, Spaces, Spec, Table, VectorSpaces};
use fitgrad_common::work::{Hosted, Recipe};
use fitgrad_common::{Result, fail};

impl From<(f64, f64)> for wire::Range {
    fn from((low, high): (f64, f64)) -> Self {
        Self { low, high }
    }
}

impl From<wire::Range> for (f64, f64) {
    fn from(range: wire::Range) -> Self {
        (range.low, range.high)
    }
}

fn runs<T: Copy + PartialEq>(all: &[T], kind: impl Fn(T) -> Option<numbers::Kind>) -> Vec<wire::Numbers> {
    all.chunk_by(|a, b| a == b).map(|run| wire::Numbers { count: run.len() as u32, kind: kind(run[0]) }).collect()
}

fn expanded<T: Clone>(runs: Vec<wire::Numbers>, one: impl Fn(Option<numbers::Kind>) -> T) -> Result<Vec<T>> {
    if runs.iter().map(|run| run.count as usize).sum::<usize>() > MOST_INPUTS {
        fail!("a space has more than {MOST_INPUTS} numbers");
    }
    Ok(runs.into_iter().flat_map(|run| std::iter::repeat_n(one(run.kind), run.count as usize)).collect())
}

fn of_bounds(bounds: Bounds) -> Option<numbers::Kind> {
    bounds.map(|(low, high)| numbers::Kind::Real(wire::Range { low: low.into(), high: high.into() }))
}

fn bounds(kind: Option<numbers::Kind>) -> Bounds {
    if let Some(numbers::Kind::Real(range)) = kind { Some((range.low as f32, range.high as f32)) } else { None }
}

fn of_slot(slot: Slot) -> Option<numbers::Kind> {
    Some(match slot {
        Slot::Choice { first, count } => numbers::Kind::Options(wire::Options { first, count }),
        Slot::Quantity { low, high, is_whole: true } => numbers::Kind::Whole(wire::Range { low, high }),
        Slot::Quantity { low, high, is_whole: false } => numbers::Kind::Real(wire::Range { low, high }),
    })
}

fn slot(kind: Option<numbers::Kind>) -> Slot {
    match kind {
        Some(numbers::Kind::Options(wire::Options { first, count })) => Slot::Choice { first, count },
        Some(numbers::Kind::Whole(wire::Range { low, high })) => Slot::Quantity { low, high, is_whole: true },
        Some(numbers::Kind::Real(wire::Range { low, high })) => Slot::real(low, high),
        None => Slot::real(f64::MIN, f64::MAX),
    }
}

pub(crate) fn pack_vectors(spaces: &VectorSpaces) -> wire::VectorSpaces {
    let of_axis = |axis| match axis {
        Axis::Real(bounds) => of_bounds(bounds),
        Axis::Whole(first, count) => of_slot(Slot::Choice { first, count }),
    };
    let of_part = |own: &Part| {
        let element = match own.element {
            Element::Byte => part::Element::Byte,
            Element::Single => part::Element::Single,
            Element::Double => part::Element::Double,
        };
        wire::Part { name: own.name.clone(), shape: own.shape.iter().map(|&side| side as u64).collect(), element: element.into() }
    };
    wire::VectorSpaces {
        axes: runs(&spaces.axes, of_axis),
        parts: spaces.parts.iter().map(of_part).collect(),
        labels: if let Actions::Discrete(labels) = &spaces.actions { labels.clone() } else { Vec::new() },
        choices: if let Actions::Factored { choices, .. } = &spaces.actions { choices.clone() } else { Vec::new() },
        components: runs(spaces.actions.bounds(), of_bounds),
        form: spaces.form.as_ref().map(|form| wire::Form { slots: runs(&form.slots, of_slot), nesting: form.nesting.clone() }),
    }
}

pub(crate) fn unpack_vectors(spaces: wire::VectorSpaces) -> Result<VectorSpaces> {
    let axis = |kind| match kind {
        Some(numbers::Kind::Options(wire::Options { first, count })) => Axis::Whole(first, count),
        kind => Axis::Real(bounds(kind)),
    };
    let part = |own: wire::Part| {
        let element = match own.element() {
            part::Element::Byte => Element::Byte,
            part::Element::Single => Element::Single,
            part::Element::Double => Element::Double,
        };
        Part { name: own.name, shape: own.shape.iter().map(|&side| side as usize).collect(), element }
    };
    let bounds = expanded(spaces.components, bounds)?;
    let form = |form: wire::Form| expanded(form.slots, slot).map(|slots| Form { slots, nesting: form.nesting });
    Ok(VectorSpaces {
        axes: expanded(spaces.axes, axis)?,
        actions: match (spaces.labels, spaces.choices) {
            (labels, _) if !labels.is_empty() => Actions::Discrete(labels),
            (_, choices) if !choices.is_empty() => Actions::Factored { choices, bounds },
            _ => Actions::Box(bounds),
        },
        parts: spaces.parts.into_iter().map(part).collect(),
        form: spaces.form.map(form).transpose()?,
    })
}

fn pack_table(table: &Table) -> wire::Table {
    let (pair_states, pair_actions) = table.pairs.iter().copied().unzip();
    let (states, actions) = (table.states.clone(), table.actions.clone());
    wire::Table { states, actions, pair_states, pair_actions, grid_columns: table.grid_columns }
}

fn unpack_table(table: wire::Table) -> Result<Table> {
    if table.pair_states.len() != table.pair_actions.len() {
        fail!("a table's pairs have more states than actions, or fewer");
    }
    let pairs = table.pair_states.into_iter().zip(table.pair_actions).collect();
    Ok(Table { grid_columns: table.grid_columns, ..Table::new(table.states, table.actions, pairs) })
}

pub(crate) fn pack_spec(spec: &Spec) -> wire::Spec {
    let of_signal = |signal: &Signal| wire::Signal {
        name: signal.name.clone(),
        range: signal.range.map(Into::into),
        ongoing: signal.by_kind.map(|ranges| ranges.ongoing.into()),
        last: signal.by_kind.map(|ranges| ranges.last.into()),
    };
    let spaces = match &spec.spaces {
        Spaces::Table(table) => spec::Spaces::Table(pack_table(table)),
        Spaces::Vector(spaces) => spec::Spaces::Vector(pack_vectors(spaces)),
    };
    wire::Spec { spaces: Some(spaces), signals: spec.signals.iter().map(of_signal).collect(), time_limit: spec.time_limit }
}

pub(crate) fn unpack_spec(spec: wire::Spec) -> Result<Spec> {
    let signal = |own: wire::Signal| Signal {
        name: own.name,
        range: own.range.map(Into::into),
        by_kind: own.ongoing.zip(own.last).map(|(ongoing, last)| Ranges { ongoing: ongoing.into(), last: last.into() }),
    };
    let spaces = match spec.spaces {
        Some(spec::Spaces::Table(table)) => Spaces::Table(unpack_table(table)?.into()),
        Some(spec::Spaces::Vector(spaces)) => Spaces::Vector(unpack_vectors(spaces)?),
        None => fail!("a spec has no spaces"),
    };
    Ok(Spec { spaces, signals: spec.signals.into_iter().map(signal).collect(), time_limit: spec.time_limit })
}

pub(crate) fn pack_recipe(recipe: &Recipe) -> wire::Recipe {
    let kind = match recipe.clone() {
        Recipe::Control(name) => recipe::Kind::Control(name),
        Recipe::Model(model) => {
            let Model { table, start, offsets, next, probability, signals, names, time_limit } = Model::clone(&model);
            let table = Some(pack_table(&table));
            recipe::Kind::Model(wire::Model { table, start, offsets, next, probability, signals, names, time_limit })
        }
        Recipe::Hosted(Hosted { id, arguments, signals, factory, as_vectors, video: _ }) => {
            recipe::Kind::Hosted(wire::Hosted { id, arguments, signals, factory: factory.into(), as_vectors })
        }
    };
    wire::Recipe { kind: Some(kind) }
}

pub(crate) fn unpack_recipe(recipe: wire::Recipe) -> Result<Recipe> {
    Ok(match recipe.kind {
        Some(recipe::Kind::Control(name)) => Recipe::Control(name),
        Some(recipe::Kind::Model(wire::Model { table, start, offsets, next, probability, signals, names, time_limit })) => {
            let table = unpack_table(table.unwrap_or_default())?.into();
            Recipe::Model(Model { table, start, offsets, next, probability, signals, names, time_limit }.into())
        }
        Some(recipe::Kind::Hosted(wire::Hosted { id, arguments, signals, factory, as_vectors })) => {
            Recipe::Hosted(Hosted { id, arguments, signals, factory: factory.into(), as_vectors, video: String::new() })
        }
        None => fail!("a recipe is empty"),
    })
}
