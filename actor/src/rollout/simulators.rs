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

impl Maker {
    fn make(&self, host: &Host) -> Result<Driver> {
        let environment = match self {
            Self::Control(task) => Box::new(Controlled::new(*task)),
            Self::Hosted(hosted) => host(hosted)?,
        };
        Driver::new(environment, true).map(|(_, driver)| driver)
    }
}

pub(super) struct Simulators {
    pub maker: Maker,
    pub drivers: Vec<Driver>,
}

impl Simulators {
    /// Makes anew each environment that has failed, after closing it. Returns whether there was one.
    pub(super) fn mend(&mut self, host: &Host) -> Result<bool> {
        let was_broken = self.drivers.iter().any(|driver| driver.is_broken);
        for driver in self.drivers.iter_mut().filter(|driver| driver.is_broken) {
            _ = driver.close().inspect_err(|error| tracing::warn!("{error}"));
            *driver = self.maker.make(host)?;
        }
        Ok(was_broken)
    }

    /// Makes environments until they have a seat with this `number`. Returns its driver, and its place there.
    pub(super) fn seat(&mut self, mut number: usize, host: &Host) -> Result<(&mut Driver, usize)> {
        let mut index = 0;
        loop {
            if index == self.drivers.len() {
                self.drivers.push(self.maker.make(host)?);
            }
            match number.checked_sub(self.drivers[index].seats()) {
                Some(rest) => (number, index) = (rest, index + 1),
                None => return Ok((&mut self.drivers[index], number)),
            }
        }
    }
}
