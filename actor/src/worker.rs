//! An actor's core: it answers commands, and knows no sockets.

use crate::environments::Host;
use crate::rollout::{Cadence, Outlet, Rollouts};
use fitgrad_common::spaces::Spec;
use fitgrad_common::work::{Order, Placement};
use fitgrad_common::{Error, Result};
use fitgrad_proto::messages::{Answer, Command, Report};
use std::sync::Arc;

/// The state of one connection to a learner.
pub struct Worker {
    host: Host,
    cadence: Cadence,
    rollouts: Option<Rollouts>,
    /// Why it cannot make the environment that the learner has.
    unfit: Option<Error>,
    /// How many simulators orders have named.
    simulators: u32,
}

impl Worker {
    /// A worker that has not been set up.
    pub fn new(host: Host, cadence: Cadence) -> Self {
        Self { host, cadence, rollouts: None, unfit: None, simulators: 0 }
    }

    /// Carries out a command. An order has reports, and is given up if one cannot be sent.
    pub fn obey(&mut self, command: Command, send: &mut dyn FnMut(Report) -> Result<()>) -> Result<()> {
        match command {
            Command::Setup(seed, environment) => {
                let (recipe, spec) = *environment;
                match Rollouts::new(&recipe, seed, &*self.host).and_then(|own| require_same(own.spec(), &spec).map(|()| own)) {
                    Ok(rollouts) => self.rollouts = Some(rollouts),
                    Err(cause) => return send(Report { first: 0, answer: Answer::Unfit(self.unfit.insert(cause).clone()) }),
                }
            }
            Command::Policy(policy) => {
                if let Some(rollouts) = &mut self.rollouts {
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

    /// Why it cannot work for this learner, which it has told.
    pub fn unfit(&self) -> Option<&Error> {
        self.unfit.as_ref()
    }

    fn carry_out(&mut self, order: Order, placement: &Placement, send: &mut dyn FnMut(Answer) -> Result<()>) -> Result<()> {
        let Some(rollouts) = &mut self.rollouts else { return Ok(()) };
        let mut answer = || {
            // The learner is far more patient with making a simulator than with its steps, so it is told when that is over.
            let is_new = placement.simulator >= self.simulators;
            if is_new {
                if let Err(cause) = rollouts.open(placement.simulator, &self.host) {
                    return Ok(Some(Answer::Unfit(self.unfit.insert(cause).clone())));
                }
                self.simulators = placement.simulator + 1;
            }
            if rollouts.mend(&self.host)? || is_new {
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

/// Fails unless an environment's `own` spec is the `learners`.
fn require_same(own: &Spec, learners: &Spec) -> Result<()> {
    let differences = [
        ("spaces", own.spaces != learners.spaces),
        ("signals", own.signals != learners.signals),
        ("time limit", own.time_limit != learners.time_limit),
    ];
    differences.iter().find(|(_, differs)| *differs).map_or(Ok(()), |(what, _)| {
        Err(Error::Failure(format!(
            "its environment differs from the learner's in its {what}; install the same one on both machines"
        )))
    })
}
