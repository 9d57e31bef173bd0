//! An actor's core: it answers commands, and knows no sockets.

use crate::environments::Host;
use crate::rollout::{Cadence, Outlet, Rollouts};
use fitgrad_common::work::Order;
use fitgrad_common::{Error, Result, fail};
use fitgrad_proto::messages::{Answer, Command, Report};
use std::sync::Arc;

/// The state of one connection to a learner.
pub struct Worker {
    host: Host,
    cadence: Cadence,
    /// The environment, or why it could not be made. The learner hears of that with each order.
    rollouts: Result<Rollouts>,
    has_reported: bool,
}

impl Worker {
    /// A worker that has not been set up.
    pub fn new(host: Host, cadence: Cadence) -> Self {
        Self { host, cadence, rollouts: Err(Error::Failure("an order came before the setup".into())), has_reported: false }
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
            Command::Order(order) => return self.carry_out(order, &mut |answer| send(Report { first: order.first, answer })),
            Command::Restart | Command::Finish => {}
        }
        Ok(())
    }

    fn carry_out(&mut self, order: Order, send: &mut dyn FnMut(Answer) -> Result<()>) -> Result<()> {
        // The learner is far more patient with making a simulator than with its steps, so it is told when that is over.
        if !std::mem::replace(&mut self.has_reported, true) {
            send(Answer::Segments(Vec::new()))?;
        }
        let rolled = self.rollouts.as_mut().map_err(|error| error.clone()).and_then(|rollouts| {
            rollouts.stream(order, Some(Outlet::new(self.cadence, &mut |segments| send(Answer::Segments(segments)))))
        });
        match rolled {
            Ok(episodes) => episodes.map_or(Ok(()), |episodes| send(Answer::Episodes(episodes))),
            Err(error) => send(Answer::Failure(error)),
        }
    }
}
