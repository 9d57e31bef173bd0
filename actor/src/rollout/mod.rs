//! Turns orders into episodes.

mod control;
mod hosted;
mod noise;
mod outlet;
mod tabular;

pub use outlet::{Cadence, Outlet};

use crate::environments::{Environment, control::Task};
use fitgrad_common::episodes::Episodes;
use fitgrad_common::policy::Policy;
use fitgrad_common::spaces::Spec;
use fitgrad_common::work::{Hosted, Order, Recipe};
use fitgrad_common::{Result, refuse};

/// An environment that is ready to be rolled out.
pub struct Rollouts {
    spec: Spec,
    seed: u64,
    policy: Policy,
    greedy: bool,
    engine: Engine,
}

enum Engine {
    Model(tabular::Sampler),
    Control(Task),
    Hosted(Box<hosted::Driver>),
}

impl Rollouts {
    /// Makes the environment, with a policy that acts at random.
    pub fn new(recipe: &Recipe, seed: u64, host: impl FnOnce(&Hosted) -> Result<Box<dyn Environment>>) -> Result<Self> {
        let (spec, engine) = match recipe {
            Recipe::Model(model) => (model.spec(), Engine::Model(tabular::Sampler::new(model.clone()))),
            Recipe::Control(name) => {
                let Some(task) = Task::named(name) else { refuse!("there is no built-in task `{name}`") };
                (task.spec(), Engine::Control(task))
            }
            Recipe::Hosted(hosted) => {
                let (spec, driver) = hosted::Driver::new(host(hosted)?, hosted.as_vectors)?;
                (spec, Engine::Hosted(Box::new(driver)))
            }
        };
        Ok(Self { policy: Policy::uniform(&spec.spaces), spec, seed, greedy: false, engine })
    }

    /// Closes the environment. Dropping it does that too, and can only warn of an error.
    pub fn close(mut self) -> Result<()> {
        if let Engine::Hosted(driver) = &mut self.engine { driver.close() } else { Ok(()) }
    }

    /// What the environment declares.
    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    /// Sets the policy, which must be for this environment's spaces. A `greedy` one takes its likeliest action.
    pub fn follow(&mut self, policy: Policy, greedy: bool) {
        (self.policy, self.greedy) = (policy, greedy);
        if let Engine::Model(sampler) = &mut self.engine {
            sampler.forget_policy();
        }
    }

    /// Rolls out the episodes of `order`.
    pub fn run(&mut self, order: Order) -> Result<Episodes> {
        self.stream(order, None).map(|episodes| episodes.expect("with no outlet they are returned"))
    }

    /// The same, where a simulator that takes its time sends its steps to any `outlet`, and then returns none.
    pub fn stream(&mut self, order: Order, outlet: Option<Outlet>) -> Result<Option<Episodes>> {
        let order = Order { cut: order.cut.min(self.spec.time_limit.unwrap_or(u32::MAX)).max(1), ..order };
        let (greedy, seed) = (self.greedy, self.seed);
        match (&mut self.engine, &self.policy) {
            (Engine::Model(sampler), Policy::Tabular(policy)) => Ok(Some(sampler.run(policy, greedy, seed, order))),
            (Engine::Control(task), Policy::Network(policy)) => Ok(Some(control::run(*task, policy, greedy, seed, order))),
            (Engine::Hosted(driver), policy) => driver.run(hosted::Work { policy, greedy, seed, order }, outlet),
            _ => refuse!("the policy is not for this environment"),
        }
    }
}
