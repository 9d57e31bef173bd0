//! The agent: fitted policy gradient for a network, in the manner of SAC.
//!
//! The dual player has turned the utility into a shadow reward z. An update fits Q to z over the whole replay, solves for the
//! occupancy weights ω, and ascends Σ ω ∇ E Q(s, a) with an entropy bonus.

pub(crate) mod settings;

use crate::critic::Critic;
use crate::halt::Halt;
use crate::occupancy::{Occupancy, solves::Inputs};
use crate::policy::ascent::Ascent;
use crate::policy::trainable::Trainable;
use crate::problem::Problem;
use crate::replay::batch::{Batch, Dataset};
use fitgrad_common::Result;
use fitgrad_common::policy::Network;
use fitgrad_common::random::Random;
use fitgrad_numerics::threads::pooled;
use serde::{Deserialize, Serialize};
use settings::{Settings, new_critic};

/// What the agent keeps between updates. All of it can be fitted again from the replay and the policy.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Agent {
    critic: Critic,
    /// Whether the critic has yet to be fitted.
    is_new: bool,
    ascent: Ascent,
    /// The last update's `critic_loss` and `policy_entropy`.
    #[serde(skip)]
    pub vitals: [Option<f64>; 2],
}

impl Agent {
    /// An agent that knows nothing yet of `policy`. Its critic has this `horizon`.
    pub(crate) fn new(problem: &Problem, policy: &Network, horizon: Option<u32>, temperature: f64) -> Result<Self> {
        let critic = new_critic(problem, policy, horizon)?;
        Ok(Self { critic, is_new: true, ascent: Ascent::new(policy, problem.optimizer(), temperature), vitals: [None; 2] })
    }

    /// Takes a new critic with another `horizon`. The policy's optimiser, temperature and average stay.
    pub(crate) fn replace_critic(&mut self, problem: &Problem, policy: &Network, horizon: Option<u32>) -> Result<()> {
        self.critic = new_critic(problem, policy, horizon)?;
        self.is_new = true;
        Ok(())
    }

    pub(crate) fn is_new(&self) -> bool {
        self.is_new
    }

    /// `policy`, with the running average of its weights.
    pub(crate) fn averaged(&self, policy: &Network) -> Network {
        let mut averaged = policy.clone();
        averaged.adopt(&self.ascent.average, self.critic.average_convolutions().unwrap_or(&policy.convolutions()));
        averaged
    }

    /// Trains `network` on `data`, and returns the occupancy that weighted its steps.
    pub(crate) fn update(
        &mut self,
        network: &mut Network,
        data: &Dataset,
        settings: &Settings,
        random: &mut Random,
    ) -> Occupancy {
        // Inside the pool of threads, handing out a minibatch's shards wakes none of them.
        let halt = Halt::current();
        pooled(|| halt.over(|| self.run(network, data, settings, random)))
    }

    fn run(&mut self, network: &mut Network, data: &Dataset, settings: &Settings, random: &mut Random) -> Occupancy {
        let mut policy = Trainable::new(network);
        let mut batch = Batch::default();
        let mut fit = |agent: &mut Self, policy: &mut Trainable, random: &mut Random| {
            Halt::point();
            data.draw(settings.batch, policy, &mut batch, random);
            agent.critic.fit(&mut batch, policy, agent.ascent.temperature, &settings.critic, random);
        };

        self.critic.prepare(settings.problem, data, &policy, &settings.critic, random);
        for _ in 0..settings.critic_lead {
            fit(self, &mut policy, random);
        }
        let unit = self.critic.unit();
        let inputs = Inputs { problem: settings.problem, data, policy: &policy, unit, settings: &settings.occupancy };
        let occupancy = Occupancy::solve(&self.critic, self.ascent.regulariser(&settings.policy), inputs, random);
        for _ in 0..settings.policy.steps {
            for _ in 0..settings.policy_delay {
                fit(self, &mut policy, random);
            }
            self.ascent.ascend(&mut policy, &self.critic, &occupancy, data, &settings.policy, random);
        }

        self.is_new = false;
        self.vitals = [self.critic.take_loss(), Some(occupancy.entropy)];
        *network = policy.into_network();
        occupancy
    }
}

#[cfg(test)]
mod tests;
