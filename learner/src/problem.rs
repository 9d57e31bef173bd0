//! What is to be learned, and how.

use crate::cells::Cells;
use crate::learning::Learning;
use crate::objective::Objective;
use crate::optimizer::Optimizer;
use crate::progress::{Clock, Stop};
use crate::utility::{Goal, Utility};
use fitgrad_common::policy::{Policy, images::Image};
use fitgrad_common::spaces::{Spaces, Spec};
use fitgrad_numerics::simd::WIDE_LANES;
use serde::{Deserialize, Serialize};

/// A goal in an environment, with the settings of the method. It holds no true probabilities.
#[derive(Clone)]
pub struct Problem {
    /// What the environment declares.
    pub spec: Spec,
    /// The discount and the horizon.
    pub objective: Objective,
    /// Where occupancies are measured.
    pub cells: Cells,
    /// What to maximise.
    pub goal: Goal,
    /// The method.
    pub settings: Settings,
}

impl Problem {
    /// Whether a table, rather than a network, is learned.
    pub fn is_tabular(&self) -> bool {
        matches!(self.spec.spaces, Spaces::Table(_)) && self.settings.hidden.is_none()
    }

    /// The least step at which episodes are cut. A limit on their totals needs them whole, however little the discount leaves.
    pub fn cut(&self) -> u32 {
        let discount = if self.goal.limits.iter().any(|limit| limit.per_episode) { 1.0 } else { self.objective.discount };
        Objective { discount, ..self.objective }.cut(self.spec.time_limit)
    }

    /// Whether the aim is an episode's undiscounted return: the goal is the plain reward, and the user chose no discount.
    pub fn aims_at_return(&self) -> bool {
        let layout = &self.cells.layout;
        let is_reward = || self.goal.tangent(&layout.zeros(), 0.0).shadow_reward == layout.only(layout.signal(0), 1.0);
        (!self.settings.has_own_discount || self.objective.discount == 1.0) && self.goal.is_linear() && is_reward()
    }

    /// Whether its totals have no meaning unless episodes end by themselves.
    pub(crate) fn needs_ends(&self) -> bool {
        let is_undiscounted = self.objective.total().is_infinite() || self.goal.limits.iter().any(|limit| limit.per_episode);
        is_undiscounted && self.spec.time_limit.is_none() && self.objective.horizon.is_none()
    }

    /// The images that a network reads by convolutions. A linear policy has none, and fixed features could not train any.
    pub fn images(&self) -> Vec<Image> {
        let (settings, learning) = (&self.settings, &self.settings.learning);
        let can_train = settings.class == Class::Learned || settings.estimator != Estimator::Fitted;
        match (&self.spec.spaces, &settings.start) {
            (_, Some(Policy::Network(start))) => start.images.clone(),
            (Spaces::Vector(spaces), _) if can_train && settings.hidden.as_ref().is_none_or(|hidden| !hidden.is_empty()) => {
                let [channels, features] =
                    [learning.image_channels, learning.image_features].map(|n| n.next_multiple_of(WIDE_LANES));
                Image::all(spaces, channels, features)
            }
            _ => Vec::new(),
        }
    }

    /// The number of layers that a tabular policy has.
    pub(crate) fn layers(&self) -> usize {
        self.objective.horizon.filter(|_| self.settings.timed).unwrap_or(1) as usize
    }

    pub(crate) fn optimizer(&self) -> Optimizer {
        self.settings.optimizer.unwrap_or(self.settings.estimator.default_optimizer(self.is_tabular()))
    }
}

/// How gradients are estimated in training.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Estimator {
    /// Fitted policy gradient, over all episodes.
    #[default]
    Fitted,
    /// The stochastic minimax iteration, over fresh episodes.
    Variational,
    /// TSIVR-PG.
    VarianceReduced,
}

impl Estimator {
    /// The optimiser that suits this estimator, for a table or a network.
    pub fn default_optimizer(self, tabular: bool) -> Optimizer {
        match self {
            Self::Fitted if !tabular => Optimizer::Soap,
            Self::Variational if !tabular => Optimizer::Adam,
            _ => Optimizer::Natural,
        }
    }
}

/// The function class of the regressions. Each action has its own weights over the features.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Class {
    /// One-hot features for a table, and random Fourier features for vectors.
    #[default]
    Usual,
    /// The last hidden layer of a critic that is trained with the policy.
    Learned,
    /// A row of features for each state of a table.
    Given(Vec<Vec<f64>>),
    /// This many random Fourier features.
    Fourier(usize),
    /// Tile coding with this many tilings.
    Tiles(usize),
    /// All monomials up to this degree.
    Polynomial(usize),
}

/// The choices of method. The defaults need no tuning.
#[derive(Clone)]
pub struct Settings {
    /// The seed of every random choice.
    pub seed: u64,
    /// The gradient's estimator.
    pub estimator: Estimator,
    /// The optimiser, if not the estimator's usual one.
    pub optimizer: Option<Optimizer>,
    /// The hidden layers of a network. Without them, tables get a tabular policy and vectors the usual network.
    pub hidden: Option<Vec<usize>>,
    /// The policy to start from.
    pub start: Option<Policy>,
    /// Whether that policy's randomness is part of its answer, so that it was not sharpened.
    pub start_is_random: bool,
    /// Whether the user chose the discount, which is then part of the goal.
    pub has_own_discount: bool,
    /// The signals that are only reported, and need never appear.
    pub tracked: Vec<String>,
    /// Whether a tabular policy has a layer for each step of the horizon.
    pub timed: bool,
    /// The regressions' function class.
    pub class: Class,
    /// The regressions' penalty ρ, if not the class's usual one.
    pub ridge: Option<f64>,
    /// Whether each step has a regression of its own.
    pub per_step: bool,
    /// δ of the variational estimator.
    pub delta: f64,
    /// The box ℓ on the variational estimator's shadow reward.
    pub shadow_box: f64,
    /// The most bytes of vector episodes to keep.
    pub replay_bytes: usize,
    /// The fewest steps between updates.
    pub round_steps: u64,
    /// The episodes in flight.
    pub parallel: u32,
    /// Whether the learner does less with each step, so that actors need not wait for it.
    pub prefers_time: bool,
    /// When to stop.
    pub budget: Budget,
    /// The numbers that shape how a network learns.
    pub learning: Learning,
}

impl Settings {
    /// The hidden layers of the usual network for this many `inputs`. The on-policy estimators are for speed, so theirs is narrow.
    pub fn usual_hidden(&self, inputs: usize) -> Vec<usize> {
        vec![self.learning.width_for(if self.estimator == Estimator::Fitted { inputs } else { 0 }); 2]
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            seed: 0,
            estimator: Estimator::Fitted,
            optimizer: None,
            hidden: None,
            start: None,
            start_is_random: false,
            has_own_discount: true,
            tracked: Vec::new(),
            timed: false,
            class: Class::Usual,
            ridge: None,
            per_step: false,
            delta: 1e-3,
            shadow_box: 1e6,
            replay_bytes: 1 << 30,
            round_steps: 1,
            parallel: 1,
            prefers_time: false,
            budget: Budget::default(),
            learning: Learning::default(),
        }
    }
}

/// When a run stops. With nothing set, it stops when it has converged or stalled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    /// After this many steps.
    pub steps: Option<u64>,
    /// After this many episodes.
    pub episodes: Option<u64>,
    /// When the suboptimality bound is under this.
    pub tolerance: Option<f64>,
    /// When fresh episodes show that the mean return is at least this.
    pub target_return: Option<f64>,
}

impl Budget {
    /// Which part of it `clock` has used up, if any.
    pub(crate) fn reached(self, clock: Clock) -> Option<Stop> {
        let steps = self.steps.filter(|&all| clock.steps >= all).map(|_| Stop::Steps);
        steps.or(self.episodes.filter(|&all| clock.episodes >= all).map(|_| Stop::Episodes))
    }

    /// Whether it limits the steps or the episodes.
    pub fn is_set(self) -> bool {
        self.steps.is_some() || self.episodes.is_some()
    }

    /// The share of the budget that these steps and episodes use, if there is one.
    pub fn spent(self, steps: u64, episodes: u64) -> Option<f64> {
        [(steps, self.steps), (episodes, self.episodes)]
            .into_iter()
            .filter_map(|(used, all)| Some(used as f64 / all? as f64))
            .reduce(f64::max)
    }
}
