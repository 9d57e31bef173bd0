//! A network in an environment's spaces. One that was trained from a log has seen only a part of them.

use super::gaussian::Gaussian;
use super::network::Unit;
use super::{Agent, Manner, Network, Policy, Tabular};
use crate::actions::Bounds;
use crate::labels::finder;
use crate::observations::Observations;
use crate::spaces::{Actions, Axis, Table, VectorSpaces};
use crate::{Result, refuse};
use std::sync::Arc;

/// The logit of an action that the network does not know.
const NEVER: f32 = -1e4;

fn is_within(own: Bounds, other: Bounds) -> bool {
    own == other || own.is_some_and(|(low, high)| other.is_none_or(|(least, most)| least <= low && high <= most))
}

impl Network {
    /// The same policy over `spaces`, which may offer more actions, and wider bounds.
    pub(super) fn adapt(mut self, spaces: &VectorSpaces) -> Result<Self> {
        let (own, theirs) = (self.spaces.clone(), &spaces.actions);
        // A log does not say which of its numbers were whole.
        let keeps_axes = own.inputs() != spaces.inputs() && own.axes.iter().all(|axis| *axis == Axis::Real(None));
        let has_same_states = own.axes.len() == spaces.axes.len() && (keeps_axes || own.inputs() == spaces.inputs());
        let has_actions = match (&own.actions, theirs) {
            (ours, _) if ours == theirs => true,
            (Actions::Discrete(labels), Actions::Discrete(offered)) => self.spread_over(labels, offered),
            (Actions::Discrete(_), _) | (_, Actions::Discrete(_)) => false,
            (ours, _) => self.widen_to(ours, theirs),
        };
        if !has_same_states || !has_actions {
            let shape = |of: &VectorSpaces| format!("{} inputs from {} numbers, and {}", of.inputs(), of.axes.len(), of.actions);
            refuse!("the policy has {}; the environment has {}", shape(&own), shape(spaces));
        }
        self.spaces = VectorSpaces { axes: if keeps_axes { own.axes } else { spaces.axes.clone() }, ..spaces.clone() };
        Ok(self)
    }

    /// Gives the last layer an output for each `offered` label, if its own `labels` are among them.
    fn spread_over(&mut self, labels: &[String], offered: &[String]) -> bool {
        let find = finder(offered);
        let Some(places) = labels.iter().map(|label| find(label)).collect::<Option<Vec<u32>>>() else { return false };
        let (last, end) = (self.shapes()[self.hidden.len()], self.layer_parameters().len());
        let mut rows = vec![0.0; last.rows() * offered.len()];
        rows[last.inputs * offered.len()..].fill(NEVER);
        for (to, from) in
            rows.chunks_exact_mut(offered.len()).zip(self.parameters[end - last.size()..end].chunks_exact(last.outputs))
        {
            places.iter().zip(from).for_each(|(&place, &weight)| to[place as usize] = weight);
        }
        self.parameters.splice(end - last.size()..end, rows);
        true
    }

    /// Keeps the units of each component whose bounds in `theirs` are wider.
    fn widen_to(&mut self, ours: &Actions, theirs: &Actions) -> bool {
        let bounds = || ours.bounds().iter().zip(theirs.bounds());
        let is_alike = ours.choices().eq(theirs.choices()) && ours.bounds().len() == theirs.bounds().len();
        if !is_alike || self.gaussian != Gaussian::Clipped || !bounds().all(|(&own, &other)| is_within(own, other)) {
            return false;
        }
        let unit = |(j, (own, other))| {
            let (centre, size) = self.unit(j);
            self.units.get(j).copied().flatten().or((own != other).then_some(Unit { centre: centre as f32, size: size as f32 }))
        };
        self.units = bounds().enumerate().map(unit).collect();
        true
    }

    /// Its probabilities at each state of `table`, whose labels must be numbers.
    pub(super) fn tabulate(self, table: &Arc<Table>) -> Result<Tabular> {
        let numbers =
            table.states.iter().flat_map(|state| state.split('|')).map(|part| part.parse().ok()).collect::<Option<Vec<f64>>>();
        let (axes, is_of_numbers) = (self.spaces.axes.len(), self.spaces.axes.iter().all(|axis| matches!(axis, Axis::Real(_))));
        let Some(numbers) = numbers.filter(|all| is_of_numbers && all.len() == axes * table.states.len()) else {
            refuse!("the policy is a network, but the states are labels");
        };
        let spaces = VectorSpaces::new(self.spaces.axes.clone(), Actions::Discrete(table.actions.clone()));
        let (mut agent, mut weights) = (Agent::new(Policy::Network(self.adapt(&spaces)?), 0), Vec::new());
        for (state, row) in numbers.chunks_exact(axes).zip(table.rows()) {
            agent.act(&Observations::Doubles(state.to_vec()), Manner::default())?;
            weights.extend(table.pairs[row].iter().map(|pair| agent.chances()[pair.1 as usize]));
        }
        Ok(Tabular::from_weights(table.clone(), weights))
    }
}
