//! A log laid out for regression.
//!
//! A *node* is a state of a table, or one logged observation. It has *heads*: its pairs, or for a continuous action the
//! terms 1, u and u². The policy gives each head an expectation p, so that V = Σ p Q. A *transition* is a distinct step.

use crate::critic::features::{Features, Inputs};
use crate::markov::counts::Counts;
use crate::objective::Objective;
use crate::offline::heads::Heads;
use crate::problem::{Class, Problem};
use crate::utility::Layout;
use fitgrad_common::episodes::{DONE, Episodes, Steps, spans};
use fitgrad_common::policy::Policy;
use fitgrad_common::spaces::{Spaces, Table};
use fitgrad_common::{Result, refuse};
use fitgrad_numerics::vector::{dot, scaled};
use foldhash::HashMap;
use ndarray::Array2;
use std::ops::Range;

/// The most weights that a regression may have, over all actions.
const MOST_WEIGHTS: usize = 8192;
/// The most numbers that the regressions of all steps may hold.
const MOST_NUMBERS: usize = 400_000_000;
/// The usual ridge for vectors, as a share of one step's squared features.
const VECTOR_RIDGE: f64 = 1e-3;

/// The features ψ of each node. A head's features are its node's, in the head's own slot of the weights.
pub(crate) struct Basis {
    pub features: Array2<f64>,
    pub slot: Vec<u32>,
    pub slots: usize,
    /// Whether the features are the user's own, which are taken to hold wherever they are determined.
    pub trusted: bool,
}

/// The transitions of a log and their function class.
pub struct Design {
    pub(crate) objective: Objective,
    pub(crate) layout: Layout,
    /// The node of each head.
    pub(crate) node: Vec<u32>,
    pub(crate) nodes: usize,
    /// For each transition, the heads that its action touches and their coefficients, in rows of `reach`.
    pub(crate) taken: Vec<(u32, f64)>,
    pub(crate) reach: usize,
    pub(crate) next: Vec<u32>,
    pub(crate) cell: Vec<u32>,
    pub(crate) signals: Vec<f64>,
    /// The transitions of each regression: one range, or one for each step.
    pub(crate) regressions: Vec<Range<usize>>,
    /// Without a basis, each head has a weight of its own.
    pub(crate) basis: Option<Basis>,
    pub(crate) ridge: f64,
    /// The transition of each logged step, the length of each episode, and its first node.
    pub(crate) steps: Vec<u32>,
    pub(crate) lengths: Vec<u32>,
    pub(crate) starts: Vec<u32>,
    /// Whether each episode is a later block of a long one. It may be empty.
    pub(crate) continues: Vec<bool>,
}

/// How much each transition counts, and the distribution of first nodes.
pub struct Weights {
    pub(crate) transitions: Vec<f64>,
    pub(crate) starts: Vec<f64>,
}

impl Design {
    fn empty(problem: &Problem) -> Self {
        Self {
            objective: problem.objective,
            layout: problem.cells.layout.clone(),
            node: Vec::new(),
            nodes: 0,
            taken: Vec::new(),
            reach: 1,
            next: Vec::new(),
            cell: Vec::new(),
            signals: Vec::new(),
            regressions: Vec::new(),
            basis: None,
            ridge: problem.settings.ridge.unwrap_or(0.0),
            steps: Vec::new(),
            lengths: Vec::new(),
            starts: Vec::new(),
            continues: Vec::new(),
        }
    }

    fn of_table(problem: &Problem, table: &Table) -> Self {
        let basis = match &problem.settings.class {
            Class::Given(rows) => Some(Basis {
                features: Array2::from_shape_fn((rows.len(), rows[0].len()), |(state, j)| rows[state][j]),
                slot: table.pairs.iter().map(|pair| pair.1).collect(),
                slots: table.actions.len(),
                trusted: true,
            }),
            _ => None,
        };
        Self { node: table.pairs.iter().map(|pair| pair.0).collect(), nodes: table.states.len(), basis, ..Self::empty(problem) }
    }

    fn push(&mut self, taken: impl IntoIterator<Item = (u32, f64)>, next: u32, cell: u32, signals: &[f64]) {
        self.taken.extend(taken);
        self.next.push(next);
        self.cell.push(cell);
        self.signals.extend(signals);
    }

    /// The pooled regression that `counts` stand for.
    pub(crate) fn of_counts(problem: &Problem, counts: &Counts) -> (Self, Weights) {
        let (mut design, entries, width) = (Self::of_table(problem, &counts.table), &counts.entries, counts.seen.len());
        for pair in 0..counts.tried.len() as u32 {
            for entry in entries.of(pair as usize) {
                design.push(
                    [(pair, 1.0)],
                    entries.next[entry],
                    pair,
                    &scaled(1.0 / entries.count[entry], &entries.sums[entry * width..][..width]),
                );
            }
        }
        design.regressions.push(0..design.next.len());
        (design, Weights { transitions: entries.count.clone(), starts: scaled(1.0 / counts.episodes(), &counts.starts) })
    }

    /// Lays out `episodes` for the problem's function class.
    pub fn new(problem: &Problem, policy: &Policy, episodes: &Episodes) -> Result<Self> {
        let per_step = problem.settings.per_step;
        let regressions = match (per_step, problem.objective.horizon) {
            (true, None) => refuse!("--per-step fits a regression for each step, so it needs --horizon"),
            (_, horizon) => horizon.filter(|_| per_step).unwrap_or(1) as usize,
        };
        // The logged steps of each regression, with their episodes.
        let mut groups = vec![Vec::new(); regressions];
        let table_pooled = !per_step && matches!(episodes.steps, Steps::Table(_));
        for (episode, span) in spans(&episodes.lengths).enumerate().filter(|_| !table_pooled) {
            span.enumerate().for_each(|(t, step)| {
                groups.get_mut(if per_step { t } else { 0 }).into_iter().for_each(|group| group.push((episode, step)))
            });
        }
        let mut design = match (&problem.spec.spaces, policy) {
            (Spaces::Vector(_), Policy::Tabular(_)) => refuse!("the policy is a table, but the observations are vectors"),
            (Spaces::Table(table), _) => Self::of_table(problem, table).with_outcomes(episodes, table, &groups, per_step),
            (Spaces::Vector(spaces), Policy::Network(policy)) => {
                let (steps, heads, cells) = (episodes.vector(), Heads::of(policy), problem.cells.of(episodes));
                let class = match &problem.settings.class {
                    // About 256 weights in all.
                    Class::Usual | Class::Learned => &Class::Fourier((256 / heads.count()).clamp(32, 96)),
                    class => class,
                };
                let features = Features::new(class, spaces.inputs(), spaces.axes.len(), heads.reach(), problem.settings.seed)?;
                let nodes = steps.log_probabilities.len() + episodes.lengths.len();
                if nodes * features.used() > MOST_NUMBERS {
                    refuse!(
                        "{nodes} observations times {} features is over {MOST_NUMBERS}; use fewer episodes or features",
                        features.used()
                    );
                }
                let node = (0..nodes as u32).flat_map(|node| std::iter::repeat_n(node, heads.count())).collect();
                let mut design =
                    Self { node, nodes, reach: heads.reach(), steps: vec![u32::MAX; cells.len()], ..Self::empty(problem) };
                let ends: Vec<usize> = spans(&episodes.lengths).map(|span| span.end).collect();
                for group in &groups {
                    let first = design.next.len();
                    for &(episode, step) in group {
                        let (node, ended) = ((step + episode) as u32, step + 1 == ends[episode] && steps.terminated[episode]);
                        design.steps[step] = design.next.len() as u32;
                        let taken = heads.taken(steps, step).map(|(head, x)| (node * heads.count() as u32 + head as u32, x));
                        design.push(taken, if ended { DONE } else { node + 1 }, cells[step], episodes.signals(step));
                    }
                    design.regressions.push(first..design.next.len());
                }
                design.starts =
                    spans(&episodes.lengths).enumerate().map(|(episode, span)| (span.start + episode) as u32).collect();
                let mut values = Vec::with_capacity(nodes * features.used());
                features.blocks(&Inputs::new(&spaces.axes, episodes, None), episodes, |block| {
                    values.extend(
                        block.chunks_exact(features.width()).flat_map(|row| &row[..features.used()]).map(|&x| f64::from(x)),
                    );
                });
                let features = Array2::from_shape_vec((nodes, features.used()), values).expect("a row for each observation");
                let size = features.as_slice().map_or(0.0, |all| dot(all, all)) / nodes as f64;
                design.ridge = problem.settings.ridge.unwrap_or(VECTOR_RIDGE * size);
                let slot = (0..heads.count() as u32).cycle().take(design.node.len()).collect();
                Self { basis: Some(Basis { features, slot, slots: heads.count(), trusted: false }), ..design }
            }
        };
        design.lengths = episodes.lengths.clone();
        let (size, stages) = (design.size(), problem.objective.horizon.unwrap_or(1) as usize);
        if size > MOST_WEIGHTS || regressions * size * size + stages * design.node.len() > MOST_NUMBERS {
            refuse!("the regressions are too large ({size} weights, {stages} steps); use fewer features or a shorter horizon");
        }
        Ok(design)
    }

    fn with_outcomes(mut self, episodes: &Episodes, table: &Table, groups: &[Vec<(usize, usize)>], per_step: bool) -> Self {
        let steps = episodes.table();
        let push = |design: &mut Self, i: usize| {
            design.push([(steps.pair[i], 1.0)], steps.next[i], steps.pair[i], steps.signals_of(i));
            design.next.len() as u32 - 1
        };
        self.steps = if per_step { vec![u32::MAX; steps.outcomes.len()] } else { steps.outcomes.clone() };
        for group in groups {
            let (first, mut known) = (self.next.len(), HashMap::default());
            for &(_, step) in group {
                self.steps[step] =
                    *known.entry(steps.outcomes[step]).or_insert_with(|| push(&mut self, steps.outcomes[step] as usize));
            }
            (0..if per_step { 0 } else { steps.pair.len() }).for_each(|outcome| _ = push(&mut self, outcome));
            self.regressions.push(first..self.next.len());
        }
        self.starts = spans(&episodes.lengths)
            .map(|span| table.pairs[steps.pair[steps.outcomes[span.start] as usize] as usize].0)
            .collect();
        self
    }

    /// The number of weights of a regression with features.
    pub(crate) fn size(&self) -> usize {
        self.basis.as_ref().map_or(0, |basis| basis.slots * basis.features.ncols())
    }

    /// The weights when each episode counts `times(episode)` times.
    pub fn weigh(&self, mut times: impl FnMut(usize) -> f64) -> Weights {
        let (mut transitions, mut starts) = (vec![0.0; self.next.len()], vec![0.0; self.nodes]);
        for (episode, span) in spans(&self.lengths).enumerate() {
            let times = times(episode);
            // A resample of blocks keeps the few starts that there are.
            starts[self.starts[episode] as usize] +=
                self.continues.get(episode).map_or(times, |&continues| f64::from(!continues));
            self.steps[span]
                .iter()
                .for_each(|&step| transitions.get_mut(step as usize).into_iter().for_each(|weight| *weight += times));
        }
        Weights { transitions, starts: scaled(1.0 / starts.iter().sum::<f64>(), &starts) }
    }

    /// The regression that serves `stage`.
    pub(crate) fn regression(&self, stage: usize) -> usize {
        stage.min(self.regressions.len() - 1)
    }

    pub(crate) fn signals_of(&self, transition: usize) -> &[f64] {
        &self.signals[transition * self.layout.signals..][..self.layout.signals]
    }

    pub(crate) fn taken_by(&self, transition: usize) -> &[(u32, f64)] {
        &self.taken[transition * self.reach..][..self.reach]
    }

    /// The value of a transition's action, given a value of each head.
    #[inline]
    pub(crate) fn at(&self, transition: usize, heads: &[f64]) -> f64 {
        self.taken_by(transition).iter().map(|&(head, x)| x * heads[head as usize]).sum()
    }

    /// γV(s') of a transition, given a value of each node.
    #[inline]
    pub(crate) fn after(&self, transition: usize, nodes: &[f64]) -> f64 {
        self.objective.solvable_discount() * nodes.get(self.next[transition] as usize).unwrap_or(&0.0)
    }

    /// The mass on each head when each transition of a regression has the given amount.
    pub(crate) fn scatter(&self, regression: usize, amount: impl Fn(usize) -> f64) -> Vec<f64> {
        let mut masses = vec![0.0; self.node.len()];
        for transition in self.regressions[regression].clone() {
            let amount = amount(transition);
            self.taken_by(transition).iter().for_each(|&(head, x)| masses[head as usize] += x * amount);
        }
        masses
    }

    /// The discounted mass that reaches each node when each transition of a regression has the given amount.
    pub(crate) fn onward(&self, regression: usize, amount: impl Fn(usize) -> f64) -> Vec<f64> {
        let (mut masses, discount) = (vec![0.0; self.nodes], self.objective.solvable_discount());
        for transition in self.regressions[regression].clone().filter(|&transition| self.next[transition] != DONE) {
            masses[self.next[transition] as usize] += discount * amount(transition);
        }
        masses
    }

    /// V = Σ p Q of each node.
    pub(crate) fn average(&self, policy: &[f64], heads: &[f64]) -> Vec<f64> {
        let mut values = vec![0.0; self.nodes];
        self.node.iter().zip(policy).zip(heads).for_each(|((&node, p), q)| values[node as usize] += p * q);
        values
    }

    /// The mass on each head, given the mass on each node.
    pub(crate) fn spread(&self, policy: &[f64], nodes: &[f64]) -> Vec<f64> {
        self.node.iter().zip(policy).map(|(&node, p)| p * nodes[node as usize]).collect()
    }
}
