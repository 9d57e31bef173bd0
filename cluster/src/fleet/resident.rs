//! An actor on the learner's own thread, for a simulator that belongs to that thread. It works between the fleet's turns.

use super::{Fleet, GoOn};
use crate::dispatch::Assignment;
use fitgrad_common::policy::Policy;
use fitgrad_common::{Error, Result};
use fitgrad_proto::messages::{Answer, Command, Report};
use std::sync::{Arc, Weak};

/// No connection ever gets this id.
pub(super) const ID: u64 = u64::MAX;

/// Carries out a command, and hands over each report as it is made.
pub type Resident = Box<dyn FnMut(Command, &mut dyn FnMut(Report) -> Result<()>) -> Result<()>>;

pub(super) struct Seat {
    obey: Resident,
    /// The policy that it has.
    policy: Weak<Policy>,
}

/// Nothing can take the place of a resident that cannot make its environment, so that ends the run.
fn require_fit(report: Report) -> Result<Report> {
    if let Answer::Unfit(cause) = report.answer { Err(Error::Failure(cause.to_string())) } else { Ok(report) }
}

impl Fleet {
    /// Sets up a `resident`, and gives it orders from now on.
    pub fn house(&mut self, mut resident: Resident) -> Result<()> {
        resident(Command::decode(self.setup.clone(), None)?, &mut |report| require_fit(report).map(drop))?;
        self.resident = Some(Seat { obey: resident, policy: Weak::new() });
        self.dispatcher.join(ID, "local-0".into(), None)
    }

    /// Has the resident carry out an `assignment`, unless `go_on` says no on the way.
    pub(super) fn work_here(&mut self, assignment: Assignment, is_waiting: bool, go_on: GoOn) -> Result<()> {
        let Assignment { order, placement, policy, .. } = assignment;
        let Some(mut seat) = self.resident.take() else { return Ok(()) };
        let mut fault = None;
        let mut take = |report: Report| {
            self.pass_time(is_waiting);
            if fault.is_some() || !go_on()? {
                return Err(Error::Interrupted);
            }
            let taken = require_fit(report).and_then(|report| self.receive(ID, report.encode()));
            taken.inspect_err(|cause| fault = Some(cause.clone()))
        };
        if !std::mem::replace(&mut seat.policy, Arc::downgrade(&policy)).ptr_eq(&seat.policy) {
            _ = (seat.obey)(Command::Policy(policy), &mut take);
        }
        // The caller asks `go_on` for itself, so an order that is broken off needs no error.
        _ = (seat.obey)(Command::Order(order, placement), &mut take);
        self.resident = Some(seat);
        fault.map_or(Ok(()), Err)
    }
}
