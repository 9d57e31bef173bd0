//! Problems whose true values are known, trained within the test's own process.

use fitgrad_actor::environments::{Description, Environment, Seat, no_host};
use fitgrad_actor::rollout::Rollouts;
use fitgrad_common::Result;
use fitgrad_common::actions::Slot;
use fitgrad_common::model::{Builder, Model};
use fitgrad_common::policy::Policy;
use fitgrad_common::random::{Purpose, Random, stream};
use fitgrad_common::signals::Signal;
use fitgrad_common::spaces::Axis;
use fitgrad_common::work::{Hosted, Order, Recipe};
use fitgrad_learner::cells::Cells;
use fitgrad_learner::markov::chain::{Chain, Process};
use fitgrad_learner::objective::Objective;
use fitgrad_learner::problem::{Problem, Settings};
use fitgrad_learner::training::Training;
use fitgrad_learner::utility::{Goal, Linear};
use rand::RngExt;
use std::sync::Arc;

/// An environment, and the problem of earning its reward.
pub struct Known {
    pub problem: Problem,
    recipe: Recipe,
}

impl Known {
    fn new(recipe: Recipe, discount: f64, horizon: Option<u32>) -> Self {
        let (spec, objective) =
            (Rollouts::new(&recipe, 0, host).unwrap().spec().clone(), Objective::new(discount, horizon).unwrap());
        let cells = Cells::new(&spec, objective);
        let goal = Goal::of(Linear { place: cells.layout.signal(0), weight: 1.0 });
        Self { problem: Problem { spec, objective, cells, goal, settings: Settings::default() }, recipe }
    }

    pub fn of(model: Model, discount: f64, horizon: Option<u32>) -> Self {
        Self::new(Recipe::Model(Arc::new(model)), discount, horizon)
    }

    /// A [`Gamble`] that is seen through a vector.
    pub fn of_gamble(gamble: Gamble, discount: f64) -> Self {
        let arguments = [gamble.chance, gamble.loss, gamble.ending].map(|number| number.to_string()).into();
        Self::new(Recipe::Hosted(Hosted { arguments, ..Hosted::default() }), discount, None)
    }

    pub fn truth(&self) -> Process {
        let Recipe::Model(model) = &self.recipe else { panic!("only a table has a model") };
        Process::new(model.clone(), self.problem.objective)
    }

    /// The true occupancy of a table's policy.
    pub fn occupancy(&self, policy: Policy) -> Vec<f64> {
        let Policy::Tabular(policy) = policy else { panic!("a table was trained") };
        Chain::new(&self.truth(), policy).occupancy
    }

    pub fn rollouts(&self) -> Rollouts {
        Rollouts::new(&self.recipe, self.problem.settings.seed, host).unwrap()
    }

    /// Trains to the end, and shows `watch` each update.
    pub fn train(&self, mut watch: impl FnMut(&Training)) -> Training {
        let (mut training, mut rollouts) = (Training::new(&self.problem).unwrap(), self.rollouts());
        while training.stop(&self.problem).is_none() {
            let round = training.round(&self.problem);
            rollouts.follow(round.policy, false);
            training.learn(&self.problem, &rollouts.run(round.order).unwrap()).unwrap();
            watch(&training);
        }
        training
    }

    /// How often a [`Gamble`]'s policy gambles. A network's share is measured to within 0.002.
    pub fn boldness(&self, policy: Policy) -> f64 {
        if let Policy::Tabular(table) = policy {
            return table.probabilities[0];
        }
        let (mut rollouts, mut chances) = (self.rollouts(), Vec::new());
        rollouts.follow(policy, false);
        while chances.len() < 50_000 {
            let episodes = rollouts.run(Order::new((1 << 50) + chances.len() as u64, 100, 500)).unwrap();
            let steps = episodes.vector().actions.iter().zip(&episodes.vector().log_probabilities);
            chances.extend(steps.map(|(&action, log)| f64::from(if action == 0.0 { log.exp() } else { 1.0 - log.exp() })));
        }
        chances.iter().sum::<f64>() / chances.len() as f64
    }
}

/// Action 0 pays 1, and with some chance costs 1 and takes a loss from that pay. Action 1 does nothing.
#[derive(Clone, Copy)]
pub struct Gamble {
    pub chance: f64,
    pub loss: f64,
    /// The chance that a step is the last.
    pub ending: f64,
}

impl Gamble {
    pub fn model(self) -> Model {
        let mut builder = Builder::new("a gamble".into(), vec!["reward".into(), "cost".into()]);
        builder.start("here", 1.0, 0);
        for (next, share) in [(Some("here"), 1.0 - self.ending), (None, self.ending)] {
            builder.transition("here", "0", next, share * (1.0 - self.chance), &[1.0, 0.0], 0);
            builder.transition("here", "0", next, share * self.chance, &[1.0 - self.loss, 1.0], 0);
            builder.transition("here", "1", next, share, &[0.0, 0.0], 0);
        }
        builder.finish().unwrap()
    }
}

struct Gambling(Gamble, Random);

fn host(hosted: &Hosted) -> Result<Box<dyn Environment>> {
    let [chance, loss, ending] = hosted.arguments.iter().map(|text| text.parse().unwrap()).collect::<Vec<f64>>()[..] else {
        return no_host(hosted);
    };
    Ok(Box::new(Gambling(Gamble { chance, loss, ending }, stream(0, Purpose::Episode, 0))))
}

impl Environment for Gambling {
    fn describe(&self) -> Description {
        let mut described = Description::new(vec![Axis::between(-1.0, 1.0)], vec![Slot::whole(0.0, 1.0)]);
        described.signals.push(Signal::new("cost", None));
        described
    }

    fn reset(&mut self, seat: &mut Seat, seed: u32) -> Result<()> {
        self.1 = stream(seed.into(), Purpose::Episode, 0);
        seat.observation.push(&[self.1.random_range(-1.0..1.0f64)]);
        Ok(())
    }

    fn step(&mut self, seats: &mut [Seat]) -> Result<()> {
        let (Self(gamble, random), seat) = (self, &mut seats[0]);
        let cost = f64::from(seat.action[0] == 0.0 && random.random_bool(gamble.chance));
        seat.signals.extend([f64::from(seat.action[0] == 0.0) - cost * gamble.loss, cost]);
        seat.observation.push(&[random.random_range(-1.0..1.0f64)]);
        seat.terminated = random.random_bool(gamble.ending);
        Ok(())
    }
}

/// Four actions with three next states each, and a second signal. Each step is the last with the chance `ending`.
/// The first action of every state also pays 0.5 more, and with the chance `rare` loses as much as two such bonuses come to.
pub fn random_model(states: usize, ending: f64, rare: f64, seed: u64) -> Model {
    let (mut builder, mut random) =
        (Builder::new("random".into(), vec!["reward".into(), "other".into()]), stream(seed, Purpose::Parameters, 0));
    builder.start("0", 0.5, 0);
    builder.start(&(seed as usize % states).to_string(), 0.5, 0);
    for (state, action) in (0..states).flat_map(|state| (0..4).map(move |action| (state.to_string(), action))) {
        let rare = if action == 0 { rare } else { 0.0 };
        let (mean, other) = (random.random_range(-1.0..1.0) + 0.5 * f64::from(rare > 0.0), random.random());
        let mut add = |next: Option<&str>, chance: f64, reward: f64| {
            builder.transition(&state, &action.to_string(), next, chance, &[reward, other], 0);
        };
        for chance in [0.6, 0.3, 0.1] {
            let next = random.random_range(0..states).to_string();
            add(Some(&next), chance * (1.0 - ending - rare), mean + random.random_range(-0.3..0.3));
        }
        add(None, ending, mean);
        add(Some(&state), rare, if rare > 0.0 { -1.0 / rare } else { 0.0 });
    }
    builder.finish().unwrap()
}
