//! An actor's core: it answers commands, and knows no sockets.

use crate::environments::Host;
use crate::rollout::{Cadence, Outlet, Rollouts};
use fitgrad_common::work::{Order, Placement};
use fitgrad_common::{Error, Result, fail};
use fitgrad_proto::messages::{Answer, Command, Report};
use std::sync::Arc;

/// The state of one connection to a learner.
pub struct Worker {
    host: Host,
    cadence: Cadence,
    /// The environment, or why it could not be made. The learner hears of that with each order.
    rollouts: Result<Rollouts>,
    /// How many simulators orders have named.
    simulators: u32,
}

impl Worker {
    /// A worker that has not been set up.
    pub fn new(host: Host, cadence: Cadence) -> Self {
        Self { host, cadence, rollouts: Err(Error::Failure("an order came before the setup".into())), simulators: 0 }
    }

    /// Carries out a command. An order has reports, and is given up if one cannot be sent.
    pub fn obey(&mut self, command: Command, send: &mut dyn FnMut(Report) -> Result<()>) -> Result<()> {
        match command {
            Command::Setup(seed, environment) => {
                let (recipe, spec) = *environment;
                self.rollouts = Rollouts::new(&recipe, seed, &*self.host).and_then(|rollouts| {
                    if *rollouts.spec() != spec {
                        fail!("the environment here has other spaces, signals or time limit than on the learner's machine");
                    }
                    Ok(rollouts)
                });
            }
            Command::Policy(policy) => {
                if let Ok(rollouts) = &mut self.rollouts {
                    rollouts.follow(Arc::unwrap_or_clone(policy), false);
                }
            }
            Command::Order(order, placement) => {
                return self.carry_out(order, &placement, &mut |answer| send(Report { first: order.first, answer }));
            }
            Command::Restart | Command::Finish => {}
        }
        Ok(())
    }

    /// How many simulators it has made.
    pub fn simulators(&self) -> u32 {
        self.simulators
    }

    fn carry_out(&mut self, order: Order, placement: &Placement, send: &mut dyn FnMut(Answer) -> Result<()>) -> Result<()> {
        let mut answer = || {
            let rollouts = self.rollouts.as_mut().map_err(|error| error.clone())?;
            // The learner is far more patient with making a simulator than with its steps, so it is told when that is over.
            if placement.simulator >= self.simulators {
                rollouts.open(placement.simulator, &self.host)?;
                self.simulators = placement.simulator + 1;
                send(Answer::Segments(Vec::new()))?;
            }
            let mut send_segments = |segments| send(Answer::Segments(segments));
            let outlet = Outlet::new(self.cadence, &mut send_segments);
            Ok(match order.steps {
                Some(_) => (!rollouts.stream_pausing(order, placement, &self.host, outlet)?).then_some(Answer::Diverged),
                None => rollouts.stream(order, Some(outlet))?.map(Answer::Episodes),
            })
        };
        answer().unwrap_or_else(|error| Some(Answer::Failure(error))).map_or(Ok(()), send)
    }
}
