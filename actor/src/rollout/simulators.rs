//! The simulators of one actor: one seat for each episode that it holds in flight.

use super::hosted::Driver;
use crate::environments::Host;
use crate::environments::control::{Controlled, Task};
use fitgrad_common::Result;
use fitgrad_common::work::Hosted;

/// What more simulators are made from.
pub(super) enum Maker {
    Control(Task),
    Hosted(Hosted),
}

pub(super) struct Simulators {
    pub maker: Maker,
    pub drivers: Vec<Driver>,
}

impl Simulators {
    /// Makes environments until they have a seat with this `number`. Returns its driver, and its place there.
    pub(super) fn seat(&mut self, mut number: usize, host: &Host) -> Result<(&mut Driver, usize)> {
        let mut index = 0;
        loop {
            if index == self.drivers.len() {
                let environment = match &self.maker {
                    Maker::Control(task) => Box::new(Controlled::new(*task)),
                    Maker::Hosted(hosted) => host(hosted)?,
                };
                self.drivers.push(Driver::new(environment, true)?.1);
            }
            match number.checked_sub(self.drivers[index].seats()) {
                Some(rest) => (number, index) = (rest, index + 1),
                None => return Ok((&mut self.drivers[index], number)),
            }
        }
    }
}
