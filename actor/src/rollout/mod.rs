//! Turns orders into episodes.

mod control;
mod hosted;
mod noise;
mod outlet;
mod simulators;
mod tabular;

pub use outlet::{Cadence, Outlet};

use crate::environments::{Environment, Host, control::Task};
use fitgrad_common::episodes::Episodes;
use fitgrad_common::policy::{Policy, network::Pass};
use fitgrad_common::spaces::Spec;
use fitgrad_common::work::{Hosted, Order, Placement, Recipe};
use fitgrad_common::{Result, refuse};
use simulators::{Maker, Simulators};

/// An environment that is ready to be rolled out.
pub struct Rollouts {
    spec: Spec,
    seed: u64,
    policy: Policy,
    /// The policy laid out for acting, if it is a network.
    pass: Option<Pass>,
    greedy: bool,
    engine: Engine,
}

enum Engine {
    Model(tabular::Sampler),
    Simulators(Simulators),
}

impl Rollouts {
    /// Makes the environment, with a policy that acts at random.
    pub fn new(recipe: &Recipe, seed: u64, host: impl FnOnce(&Hosted) -> Result<Box<dyn Environment>>) -> Result<Self> {
        let (spec, engine) = match recipe {
            Recipe::Model(model) => (model.spec(), Engine::Model(tabular::Sampler::new(model.clone()))),
            Recipe::Control(name) => {
                let Some(task) = Task::named(name) else { refuse!("there is no built-in task `{name}`") };
                (task.spec(), Engine::Simulators(Simulators { maker: Maker::Control(task), drivers: Vec::new() }))
            }
            Recipe::Hosted(hosted) => {
                let (spec, driver) = hosted::Driver::new(host(hosted)?, hosted.as_vectors)?;
                (spec, Engine::Simulators(Simulators { maker: Maker::Hosted(hosted.clone()), drivers: vec![driver] }))
            }
        };
        Ok(Self { policy: Policy::uniform(&spec.spaces), spec, seed, pass: None, greedy: false, engine })
    }

    /// Closes the environment. Dropping it does that too, and can only warn of an error.
    pub fn close(mut self) -> Result<()> {
        if let Engine::Simulators(all) = &mut self.engine {
            all.drivers.iter_mut().try_for_each(hosted::Driver::close)
        } else {
            Ok(())
        }
    }

    /// What the environment declares.
    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    /// Sets the policy, which must be for this environment's spaces. A `greedy` one takes its likeliest action.
    pub fn follow(&mut self, policy: Policy, greedy: bool) {
        (self.policy, self.pass, self.greedy) = (policy, None, greedy);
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
        let (work, engine) = self.work(order);
        match (engine, work.policy) {
            (Engine::Model(sampler), Policy::Tabular(policy)) => {
                Ok(Some(sampler.run(policy, work.greedy, work.seed, work.order)))
            }
            (Engine::Simulators(Simulators { maker: Maker::Control(task), .. }), Policy::Network(policy)) => {
                Ok(Some(control::run(*task, policy, work.greedy, work.seed, work.order)))
            }
            (Engine::Simulators(Simulators { maker: Maker::Hosted(_), drivers }), _) => drivers[0].run(work, outlet),
            _ => refuse!("the policy is not for this environment"),
        }
    }

    /// Makes the `simulator` with this number, and any before it, unless they have been made.
    pub fn open(&mut self, simulator: u32, host: &Host) -> Result<()> {
        if let Engine::Simulators(all) = &mut self.engine { all.seat(simulator as usize, host).map(drop) } else { Ok(()) }
    }

    /// Makes anew each simulator that has raised an error. Returns whether there was one.
    pub fn mend(&mut self, host: &Host) -> Result<bool> {
        if let Engine::Simulators(all) = &mut self.engine { all.mend(host) } else { Ok(false) }
    }

    /// Runs an `order` that can pause, and sends its steps to `outlet`. Returns false if its history diverged.
    pub fn stream_pausing(&mut self, order: Order, placement: &Placement, host: &Host, outlet: Outlet) -> Result<bool> {
        let (work @ hosted::Work { policy: Policy::Network(_), .. }, Engine::Simulators(all)) = self.work(order) else {
            refuse!("only a network's episodes can pause");
        };
        let (driver, place) = all.seat(placement.simulator as usize, host)?;
        driver.run_pausing(work, place, placement.history.as_deref(), outlet)
    }

    fn work(&mut self, order: Order) -> (hosted::Work<'_>, &mut Engine) {
        let order = Order { cut: order.cut.min(self.spec.time_limit.unwrap_or(u32::MAX)).max(1), ..order };
        let pass = match &self.policy {
            Policy::Network(network) => Some(self.pass.get_or_insert_with(|| Pass::new(network))),
            Policy::Tabular(_) => None,
        };
        (hosted::Work { policy: &self.policy, pass, greedy: self.greedy, seed: self.seed, order }, &mut self.engine)
    }
}
