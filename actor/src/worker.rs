//! An actor's core: it answers commands, and knows no sockets.

use crate::environments::Host;
use crate::rollout::Rollouts;
use fitgrad_common::spaces::Spaces;
use fitgrad_common::{Error, Result, fail};
use fitgrad_proto::messages::{Command, Report};

/// The state of one connection to a learner.
pub struct Worker {
    host: Host,
    spaces: Option<Spaces>,
    /// The environment, or why it could not be made. The learner hears of that with each order.
    rollouts: Result<Rollouts>,
    version: u64,
}

impl Worker {
    /// A worker that has not been set up.
    pub fn new(host: Host) -> Self {
        Self { host, spaces: None, rollouts: Err(Error::Failure("an order came before the setup".into())), version: 0 }
    }

    /// The spaces that the learner announced.
    pub fn spaces(&self) -> Option<&Spaces> {
        self.spaces.as_ref()
    }

    /// Carries out a command. An order has a report.
    pub fn obey(&mut self, command: Command) -> Option<Report> {
        match command {
            Command::Setup(seed, environment) => {
                let (recipe, spec) = *environment;
                self.rollouts = Rollouts::new(&recipe, seed, &*self.host).and_then(|rollouts| {
                    if *rollouts.spec() != spec {
                        fail!("the environment here has other spaces, signals or time limit than on the learner's machine");
                    }
                    Ok(rollouts)
                });
                self.spaces = Some(spec.spaces);
            }
            Command::Parameters(version, policy) => {
                self.version = version;
                if let Ok(rollouts) = &mut self.rollouts {
                    rollouts.follow(policy, false);
                }
            }
            Command::Order(order) => {
                let episodes = self.rollouts.as_mut().map_err(|error| error.clone()).and_then(|rollouts| rollouts.run(order));
                return Some(Report { first: order.first, version: self.version, episodes });
            }
            Command::Finish => {}
        }
        None
    }
}
