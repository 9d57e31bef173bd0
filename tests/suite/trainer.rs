//! The public `Trainer`, on simulators that are written in Rust.

use crate::support::{Scratch, at};
use fitgrad::{Agent, Axis, Description, Environment, Error, Manner, Observations, OfFeatures, Result, Seat, Slot, Trainer};
use std::ops::ControlFlow;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering};

/// Each step pays for a switch that names a cue's sign, and for a dial that is near the cue.
struct Panels {
    cues: Vec<f64>,
    open: Arc<AtomicIsize>,
    is_table: bool,
}

impl Panels {
    fn trainer(seats: usize, is_table: bool, open: &Arc<AtomicIsize>) -> Trainer {
        let open = open.clone();
        let make = move || {
            open.fetch_add(1, Ordering::SeqCst);
            Ok(Self { cues: vec![0.0; seats], open: open.clone(), is_table })
        };
        Trainer::new("panels", make).option("quiet", true)
    }

    fn show(&self, seat: &mut Seat) {
        let cue = self.cues[seat.number];
        seat.observation.push(&[if self.is_table { (3.0 * cue).floor() } else { cue }]);
    }
}

impl Environment for Panels {
    fn describe(&self) -> Description {
        match self.is_table {
            true => Description::new(vec![Axis::Whole(-3, 7)], vec![Slot::whole(5.0, 6.0)]),
            false => {
                Description::new(vec![Axis::between(-1.0, 1.0)], vec![Slot::whole(5.0, 6.0), Slot::real(-1.0, f64::INFINITY)])
            }
        }
    }

    fn seats(&self) -> usize {
        self.cues.len()
    }

    fn reset(&mut self, seat: &mut Seat, seed: u32) -> Result<()> {
        self.cues[seat.number] = f64::from(seed).sin();
        self.show(seat);
        Ok(())
    }

    fn step(&mut self, seats: &mut [Seat]) -> Result<()> {
        for seat in seats {
            let cue = self.cues[seat.number];
            let miss = seat.action.get(1).map_or(0.0, |dial| (dial - cue).abs());
            seat.signals.push(f64::from(seat.action[0] == 5.0 + f64::from(cue >= 0.0)) - miss);
            self.cues[seat.number] = (1e4 * cue).sin();
            seat.terminated = self.cues[seat.number] > 0.9;
            self.show(seat);
        }
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        self.open.fetch_sub(1, Ordering::SeqCst);
        Ok(())
    }
}

#[test]
fn a_simulator_is_learned_alike_with_any_seats_and_actors_and_is_closed() {
    for is_table in [true, false] {
        let (scratch, open) = (Scratch::new(), Arc::default());
        let [one, many] = [(1, 1), (7, 3)].map(|(seats, actors)| {
            let trainer = Panels::trainer(seats, is_table, &open).steps(3000).option("discount", 0.5).option("parallel", 2);
            trainer.actors(actors).out(scratch.path(&seats.to_string())).train().unwrap()
        });
        assert!(one.policy == many.policy && open.load(Ordering::SeqCst) == 0);
        assert!(at(&one.result, "/return/mean") > 0.9 * at(&one.result, "/episode_length"), "{}", one.result);
        if !is_table {
            let actions = Agent::new(one.policy, 0).act(&Observations::Doubles(vec![0.6, -0.6]), Manner::default()).unwrap();
            assert!(actions.iter().zip([6.0, 0.6, 5.0, -0.6]).all(|(found, best)| (found - best).abs() < 0.15), "{actions:?}");
        }
    }
}

#[test]
fn the_example_learns_alike_with_threads_and_as_a_whole_program() {
    // `cargo test` builds the examples beside the command.
    let (scratch, example) = (Scratch::new(), Path::new(env!("CARGO_BIN_EXE_fitgrad")).with_file_name("examples/own_simulator"));
    for line in ["", "train --env gym:rooms --steps 8000 --actors 2 --out whole --quiet"] {
        let output = Command::new(&example).args(line.split_whitespace()).current_dir(scratch.path("")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    let with_threads = std::fs::read_dir(scratch.path("runs")).unwrap().next().unwrap().unwrap().path();
    assert!(std::fs::read(with_threads.join("policy.safetensors")).unwrap() == scratch.bytes("whole/policy.safetensors"));
    let found = at(&serde_json::from_str(&scratch.text("whole/result.json")).unwrap(), "/return/mean");
    assert!(found > -30.0, "{found}, where a heater that stays off has -400");
}

/// Minus the squared distance from 0.75 to the share of the time that the switch is at 6.
struct ThreeQuarters;

impl OfFeatures for ThreeQuarters {
    fn features(&self, count: usize, _: &[f64], actions: &[f64]) -> Result<Vec<f64>> {
        Ok(actions.chunks_exact(actions.len() / count).map(|action| action[0] - 5.75).collect())
    }

    fn value(&self, expected: &[f64]) -> Result<f64> {
        Ok(-expected[0] * expected[0])
    }

    fn gradient(&self, expected: &[f64]) -> Result<Vec<f64>> {
        Ok(vec![-2.0 * expected[0]])
    }
}

#[test]
fn a_utility_of_features_is_learned_on_a_table_and_on_vectors() {
    for is_table in [true, false] {
        let (scratch, trainer) = (Scratch::new(), Panels::trainer(4, is_table, &Arc::default()));
        let trained = trainer.utility(ThreeQuarters, 1.0).option("discount", 0.5).steps(10_000).out(scratch.path("run")).train();
        let found = at(&trained.unwrap().result, "/utility/estimate");
        assert!(found > -0.05, "{found}, where a uniform policy has about -0.19");
    }
}

#[test]
fn an_observer_sees_each_update_and_can_stop_the_run() {
    let (scratch, (sender, seen)) = (Scratch::new(), std::sync::mpsc::channel());
    let trainer =
        Trainer::named("FrozenLake-v1").option("quiet", true).steps(1 << 40).out(scratch.path("run")).observe(move |update| {
            sender.send(update.record.clone()).unwrap();
            if update.clock.updates < 5 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
    assert_eq!(trainer.train().unwrap().result["stopped"], "interrupted");
    assert!(seen.iter().eq(scratch.progress("run")) && scratch.progress("run").len() == 5);
}

#[test]
fn an_environment_that_cannot_be_made_gives_its_own_error() {
    let refusal = || Error::Input("no licence".into());
    assert_eq!(Trainer::new("none", move || Err::<Panels, _>(refusal())).train().err(), Some(refusal()));
}

#[test]
fn a_report_compares_groups_of_seeds() {
    let scratch = Scratch::new();
    let mut returns = Vec::new();
    for (name, options) in [("a0", "--seed 0"), ("a1", "--seed 1"), ("a2", "--seed 2"), ("<b>", "--estimator variational")] {
        returns.push(at(
            &scratch.run(&format!("train --env FrozenLake-v1 --steps 5000 {options} --out {name}")),
            "/utility/estimate",
        ));
    }
    assert_eq!(scratch.run("report a0 a1 <b> a2")["report"], "comparison.html");
    let (page, median) = (scratch.text("comparison.html"), crate::support::median(returns[..3].to_vec()));
    assert!(page.contains("<td>A<td>3<td>") && page.contains(&format!("<td>{median:.5} (")), "{page}");
    assert!(page.contains("<td>estimator<td>fitted<td>variational") && !page.contains("<td>discount") && !page.contains("<b>"));
    assert!(page.split("<svg").skip(1).all(|chart| chart.matches("<polyline").count() == 2));
    scratch.fails("report a0 elsewhere", 2, &["elsewhere", "not a run folder"]);
    scratch.fails("report a0 a1 --out a0/run.toml", 2, &[".html"]);
}
