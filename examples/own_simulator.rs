//! A simulator of your own, trained through actors: `cargo run --release --example own_simulator`.
//!
//! A heater has a switch for its fan and a dial for its power, and should hold a room at a target that changes with each episode.
//! With arguments, such as `train --env gym:rooms` or `actor --join RUN`, it is the whole `fitgrad` command.

use fitgrad::{Agent, Axis, Description, Environment, Manner, Observations, Result, Seat, Slot, Trainer};
use std::ops::ControlFlow;
use std::process::ExitCode;

/// Sixteen rooms, which step side by side. Each has its temperature and its target.
#[derive(Default)]
struct Rooms([[f64; 2]; 16]);

impl Environment for Rooms {
    fn describe(&self) -> Description {
        let (fan, power) = (Slot::whole(0.0, 1.0), Slot::real(0.0, 3.0));
        Description { time_limit: Some(40), ..Description::new(vec![Axis::between(0.0, 40.0); 2], vec![fan, power]) }
    }

    fn seats(&self) -> usize {
        self.0.len()
    }

    fn reset(&mut self, seat: &mut Seat, seed: u32) -> Result<()> {
        self.0[seat.number] = [10.0, 15.0 + f64::from(seed % 1000) / 100.0];
        seat.observation.push(&self.0[seat.number]);
        Ok(())
    }

    fn step(&mut self, seats: &mut [Seat]) -> Result<()> {
        for seat in seats {
            let ([temperature, target], fan, power) = (&mut self.0[seat.number], seat.action[0], seat.action[1]);
            *temperature += power * (0.5 + fan) - 0.1 * (*temperature - 10.0);
            seat.signals.push(-(*temperature - *target).abs() - 0.3 * fan);
            seat.observation.push(&self.0[seat.number]);
        }
        Ok(())
    }
}

fn main() -> Result<ExitCode> {
    let trainer = Trainer::new("rooms", || Ok(Rooms::default()));
    if std::env::args_os().len() > 1 {
        return Ok(trainer.main().into());
    }
    let trained = trainer
        .steps(8000)
        .actors(2)
        .option("quiet", true)
        .observe(|update| {
            println!("{}", update.status);
            ControlFlow::Continue(())
        })
        .train()?;
    let action = Agent::new(trained.policy, 0).act(&Observations::Doubles(vec![10.0, 24.0]), Manner::default())?;
    println!(
        "return {}; in a cold room the fan is at {} and the power at {:.2}",
        trained.result["return"]["mean"], action[0], action[1]
    );
    Ok(ExitCode::SUCCESS)
}
