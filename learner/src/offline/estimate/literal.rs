//! Double fitted iteration as the talk writes it, in equations (2) and (3): a regression for Q, and one for each
//! component of ∇Q, at every step. It is the oracle of the two solves, and the way to classes that are not linear.

use super::errors::{percentiles, resample};
use super::fit::rewards;
use super::{Asked, Estimate, Interval, Study};
use crate::offline::heads;
use crate::utility::Utility;
use fitgrad_common::episodes::{DONE, spans};
use fitgrad_common::policy::Policy;
use fitgrad_common::random::{Purpose, stream};
use fitgrad_common::{Result, refuse};
use fitgrad_numerics::dense::{Lu, product};
use fitgrad_numerics::vector::{dot, largest};
use ndarray::{Array2, ArrayView1, s};

/// The most numbers in the inputs or the targets of one regression.
const MOST_NUMBERS: usize = 200_000_000;
/// The most iterations without a horizon.
const MOST_ITERATIONS: usize = 5000;

/// A multi-output regression.
pub trait Regressor {
    /// Fits rows of `targets` to rows of `inputs`, and returns its predictions for the rows of `queries`.
    fn fit_predict(&mut self, inputs: &Array2<f64>, targets: &Array2<f64>, queries: &Array2<f64>) -> Result<Array2<f64>>;
}

/// Least squares with a penalty ρ‖w‖². It factors its inputs again only when they change.
pub struct Ridge {
    penalty: f64,
    /// The inputs, and (XᵀX + ρI)⁻¹.
    factored: Option<(Array2<f64>, Array2<f64>)>,
}

impl Ridge {
    /// The regressor with this penalty.
    pub fn new(penalty: f64) -> Self {
        Self { penalty: penalty.max(1e-12), factored: None }
    }
}

impl Regressor for Ridge {
    fn fit_predict(&mut self, inputs: &Array2<f64>, targets: &Array2<f64>, queries: &Array2<f64>) -> Result<Array2<f64>> {
        self.factored.take_if(|(known, _)| known != inputs);
        let (_, inverse) = self.factored.get_or_insert_with(|| {
            let identity = Array2::eye(inputs.ncols());
            let lu = Lu::new(&(product(inputs.t(), inputs.view()) + self.penalty * &identity));
            let columns: Vec<Vec<f64>> = identity.rows().into_iter().map(|unit| lu.solve(&unit.to_vec(), false)).collect();
            (inputs.clone(), Array2::from_shape_fn(identity.dim(), |(i, j)| columns[j][i]))
        });
        Ok(product(queries.view(), product(inverse.view(), product(inputs.t(), targets.view()).view()).view()))
    }
}

impl Study<'_> {
    /// The features φ of each head.
    fn head_features(&self) -> Array2<f64> {
        let Some(basis) = &self.design.basis else { return Array2::eye(self.design.node.len()) };
        let (mut features, width) = (Array2::zeros((basis.slot.len(), self.design.size())), basis.features.ncols());
        for (head, (&node, &slot)) in self.design.node.iter().zip(&basis.slot).enumerate() {
            features
                .slice_mut(s![head, slot as usize * width..(slot as usize + 1) * width])
                .assign(&basis.features.row(node as usize));
        }
        features
    }

    /// V and ∇V of each node, from Q and ∇Q of each head: ∇V = Σ π (∇Q + Q ∇log π).
    fn node_values(&self, heads: &Array2<f64>, stage: usize) -> Array2<f64> {
        let (count, mut nodes) = (self.design.node.len(), Array2::zeros((self.design.nodes, heads.ncols())));
        let layer = (stage * count).min(self.expectations.len() - count);
        for (head, &node) in self.design.node.iter().enumerate() {
            nodes.row_mut(node as usize).scaled_add(self.expectations[layer + head], &heads.row(head));
        }
        match self.policy {
            Policy::Tabular(_) => self.design.node.iter().enumerate().for_each(|(head, &node)| {
                nodes[(node as usize, 1 + layer + head)] +=
                    self.expectations[layer + head] * (heads[(head, 0)] - nodes[(node as usize, 0)]);
            }),
            Policy::Network(policy) => {
                heads::pull_back_each(policy, self.episodes.vector(), &heads.column(0).to_vec(), |node, gradient| {
                    nodes.slice_mut(s![node, 1..]).scaled_add(1.0, &ArrayView1::from(gradient));
                })
            }
        }
        nodes
    }

    /// The value under `shadow_reward` and its gradient, with each episode taken `times` times.
    /// Without a horizon, iterates until a step changes nothing by more than `tolerance` of its size.
    pub fn iterate(
        &self,
        regressor: &mut dyn Regressor,
        shadow_reward: &[f64],
        times: &[f64],
        tolerance: f64,
    ) -> Result<Vec<f64>> {
        let (design, outputs) = (&self.design, 1 + self.policy.parameter_count());
        let width = if design.basis.is_some() { design.size() } else { design.node.len() };
        if design.steps.len().max(design.node.len()) * outputs.max(width) > MOST_NUMBERS {
            refuse!(
                "a regressor on {} steps, {width} features and {outputs} outputs is over {MOST_NUMBERS} numbers; use fewer",
                design.steps.len()
            );
        }
        let (queries, paid) = (self.head_features(), rewards(design, shadow_reward));
        let repeated = spans(&design.lengths).zip(times).flat_map(|(span, &times)| design.steps[span].repeat(times as usize));
        let steps: Vec<usize> = repeated.map(|step| step as usize).collect();
        let (mut nodes, mut prepared) = (Array2::zeros((design.nodes, outputs)), (usize::MAX, Vec::new(), Array2::zeros((0, 0))));
        for stage in (0..design.objective.horizon.map_or(MOST_ITERATIONS, |horizon| horizon as usize)).rev() {
            let regression = design.regression(stage);
            if prepared.0 != regression {
                let rows: Vec<usize> =
                    steps.iter().copied().filter(|step| design.regressions[regression].contains(step)).collect();
                let mut inputs = Array2::zeros((rows.len(), width));
                for (mut input, &k) in inputs.rows_mut().into_iter().zip(&rows) {
                    design.taken_by(k).iter().for_each(|&(head, x)| input.scaled_add(x, &queries.row(head as usize)));
                }
                prepared = (regression, rows, inputs);
            }
            let (_, rows, inputs) = &prepared;
            let mut targets = Array2::zeros((rows.len(), outputs));
            for (mut target, &k) in targets.rows_mut().into_iter().zip(rows) {
                target[0] = paid[k];
                if design.next[k] != DONE {
                    target.scaled_add(design.objective.discount, &nodes.row(design.next[k] as usize));
                }
            }
            let heads = if rows.is_empty() {
                Array2::zeros((queries.nrows(), outputs))
            } else {
                regressor.fit_predict(inputs, &targets, &queries)?
            };
            if heads.dim() != (queries.nrows(), outputs) || !heads.iter().all(|x| x.is_finite()) {
                refuse!(
                    "the regressor must predict {} rows of {outputs} finite numbers; it gave {:?}",
                    queries.nrows(),
                    heads.dim()
                );
            }
            let previous = std::mem::replace(&mut nodes, self.node_values(&heads, stage));
            let size = |matrix: &Array2<f64>| matrix.as_slice().map_or(0.0, largest);
            // A regressor with noise of its own never settles, so the discount also ends the iteration.
            let faded = design.objective.discount.powi((MOST_ITERATIONS - stage.min(MOST_ITERATIONS)) as i32) < tolerance;
            if design.objective.horizon.is_none() && (faded || size(&(&nodes - &previous)) <= 0.1 * tolerance * size(&nodes)) {
                break;
            }
        }
        let starts = design.weigh(|episode| times[episode]).starts;
        Ok(nodes.columns().into_iter().map(|column| dot(&starts, &column.to_vec())).collect())
    }

    /// The estimate with any regressor. A non-linear utility takes its occupancy and shadow reward from the linear fit.
    /// Error bars need a bootstrap, and are NaN without one.
    pub fn estimate_with(mut self, regressor: &mut dyn Regressor, asked: Asked) -> Result<Estimate> {
        const TOLERANCE: f64 = 1e-7;
        let (weights, fit) = self.sound_fit()?;
        let (goal, shadow_reward, count) = (&self.problem.goal, &fit.tangent.shadow_reward, self.design.lengths.len());
        let mut run = |times: &[f64]| -> Result<Vec<f64>> {
            let mut found = self.iterate(regressor, shadow_reward, times, TOLERANCE)?;
            self.check_value(&fit, found[0])?;
            found[0] += goal.value(&fit.occupancy) - dot(shadow_reward, &fit.occupancy);
            Ok(found)
        };
        let point = run(&vec![1.0; count])?;
        asked.check_size(point.len() - 1)?;
        let (all, covariance) = match asked.bootstrap {
            Some(resamples) => {
                let times =
                    (0..resamples).map(|i| resample(count, &mut stream(self.problem.settings.seed, Purpose::Resample, i as u64)));
                percentiles(point, &times.map(|times| run(&times)).collect::<Result<Vec<_>>>()?, asked)
            }
            None => (Interval::normal(point.clone(), vec![f64::NAN; point.len()], 0.0), None),
        };
        self.conclude(all, covariance, &weights, &fit)
    }
}
