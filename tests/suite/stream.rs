//! Episodes that pause between orders, and go on under a newer policy or on another actor.

use fitgrad::{Axis, Description, Environment, Result, Seat, Slot};
use fitgrad_actor::environments::Host;
use fitgrad_actor::rollout::{Cadence, Rollouts};
use fitgrad_actor::worker::Worker;
use fitgrad_cluster::dispatch::{Assignment, Dispatcher, Terms};
use fitgrad_cluster::feeder::Feeder;
use fitgrad_common::segments::Widths;
use fitgrad_common::work::{Hosted, Recipe};
use fitgrad_learner::cells::Cells;
use fitgrad_learner::objective::Objective;
use fitgrad_learner::problem::{Class, Problem, Settings};
use fitgrad_learner::stream::{Delivery, Loss, Window};
use fitgrad_learner::training::{Demand, Experience, Training};
use fitgrad_learner::utility::{Goal, Linear};
use fitgrad_proto::messages::Command;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// What all the copies of a simulator have done.
#[derive(Default)]
struct Counters {
    made: AtomicU64,
    steps: AtomicU64,
}

/// Episodes of 5,000 steps that pay for the second option. One that `drifts` shows a number that its seed does not decide.
struct Long {
    counters: Arc<Counters>,
    drifts: bool,
}

impl Environment for Long {
    fn describe(&self) -> Description {
        Description { time_limit: Some(5000), ..Description::new(vec![Axis::Real(None)], vec![Slot::whole(0.0, 1.0)]) }
    }

    fn reset(&mut self, seat: &mut Seat, _: u32) -> Result<()> {
        seat.observation.push(&[0.0f32]);
        Ok(())
    }

    fn step(&mut self, seats: &mut [Seat]) -> Result<()> {
        let steps = self.counters.steps.fetch_add(1, Ordering::Relaxed);
        seats[0].observation.push(&[if self.drifts { steps as f64 } else { seats[0].action[0] }]);
        seats[0].signals.push(seats[0].action[0]);
        Ok(())
    }
}

/// A learner and its actors, which answer at once.
struct Run {
    problem: Problem,
    training: Training,
    dispatcher: Dispatcher,
    feeder: Option<Feeder>,
    workers: BTreeMap<u64, Worker>,
    host: Host,
    counters: Arc<Counters>,
}

impl Run {
    fn new(parallel: u32, drifts: bool) -> Self {
        let counters = Arc::new(Counters::default());
        let shared = counters.clone();
        let host: Host = Arc::new(move |_| {
            shared.made.fetch_add(1, Ordering::Relaxed);
            Ok(Box::new(Long { counters: shared.clone(), drifts }))
        });
        let spec = Rollouts::new(&Recipe::Hosted(Hosted::default()), 0, &*host).unwrap().spec().clone();
        counters.made.store(0, Ordering::Relaxed);
        let objective = Objective::new(0.5, None).unwrap();
        let cells = Cells::new(&spec, objective);
        let goal = Goal::of(Linear { place: cells.layout.signal(0), weight: 1.0 });
        let mut settings = Settings { parallel, class: Class::Learned, ..Settings::default() };
        (settings.learning.warm_up, settings.learning.width) = (250.0, 16);
        let dispatcher = Dispatcher::new(Terms { widths: Widths::of(&spec), ..Terms::default() });
        let problem = Problem { spec, objective, cells, goal, settings };
        let training = Training::new(&problem).unwrap();
        Self { problem, training, dispatcher, feeder: None, workers: BTreeMap::new(), host, counters }
    }

    fn hire(&mut self, id: u64) {
        let mut worker = Worker::new(self.host.clone(), Cadence::default());
        let environment = (Recipe::Hosted(Hosted::default()), self.problem.spec.clone());
        worker.obey(Command::Setup(0, Box::new(environment)), &mut |_| Ok(())).unwrap();
        self.workers.insert(id, worker);
        self.dispatcher.join(id, id.to_string(), None).unwrap();
    }

    /// Collects all that has been planned, and learns from the first window.
    fn update(&mut self) -> Window {
        let Demand::Window(stream) = self.training.demand(&self.problem) else { panic!("the stream is open") };
        let feeder = self.feeder.get_or_insert_with(|| Feeder::new(stream, Widths::of(&self.problem.spec)));
        feeder.follow(stream, &mut self.dispatcher.ledger);
        while let Some(Assignment { actor, order, placement, policy }) = self.dispatcher.assign(Duration::ZERO) {
            for command in [Command::Policy(policy), Command::Order(order, placement)] {
                let mut send = |report| self.dispatcher.deliver(actor, report, Duration::ZERO);
                self.workers.get_mut(&actor).unwrap().obey(command, &mut send).unwrap();
            }
            feeder.feed(&mut self.dispatcher.ledger);
        }
        let window = feeder.window().unwrap();
        self.training.learn(&self.problem, Experience::Window(window.clone())).unwrap();
        window
    }

    fn counts(&self) -> [u64; 2] {
        [&self.counters.made, &self.counters.steps].map(|counter| counter.load(Ordering::Relaxed))
    }
}

#[test]
fn an_exploring_episode_takes_up_newer_policies_and_a_judged_one_keeps_its_own() {
    let mut run = Run::new(5, false);
    run.hire(0);
    let late: Vec<Window> = (0..19).map(|_| run.update()).skip(11).collect();
    assert_eq!(run.training.clock().episodes, 0);
    let [judged, exploring] = [4..5, 0..4].map(|lanes| {
        let mut actions = Vec::<f32>::new();
        for deliveries in late.iter().flat_map(|window| &window[lanes.clone()]) {
            let [Delivery::Segments(segments)] = &deliveries[..] else { panic!("a lane had one order") };
            actions.extend(&segments[0].steps.actions);
        }
        actions.iter().sum::<f32>() / actions.len() as f32
    });
    // A choice of two with 0.7 of a uniform one's entropy takes the better option 81% of the time.
    assert!((judged - 0.5).abs() < 0.1 && (exploring - 0.81).abs() < 0.1, "{judged}, {exploring}");
}

#[test]
fn an_undisturbed_run_has_a_simulator_for_each_lane_and_repeats_no_step() {
    for actors in [1, 3, 6] {
        let mut run = Run::new(6, true);
        (0..actors).for_each(|id| run.hire(id));
        (0..4).for_each(|_| _ = run.update());
        // Five windows have been collected, of 42 steps in each lane.
        assert_eq!(run.counts(), [6, 5 * 6 * 42], "{actors} actors");
    }
}

#[test]
fn young_episodes_move_to_a_late_actor_unless_their_seeds_do_not_decide_them() {
    for drifts in [false, true] {
        let [mut calm, mut joined] = [(); 2].map(|()| Run::new(4, drifts));
        for run in [&mut calm, &mut joined] {
            run.hire(0);
            run.update();
        }
        joined.hire(1);
        for _ in 0..3 {
            let [expected, found] = [calm.update(), joined.update()];
            assert!(if drifts { found.iter().flatten().all(|delivery| delivery.steps() > 0) } else { found == expected });
        }
        // One episode of 126 steps was rebuilt, either way.
        assert_eq!(joined.counts()[1] - calm.counts()[1], 126);
    }
}

#[test]
fn a_lost_episode_is_rebuilt_or_else_ends_where_it_was() {
    for drifts in [false, true] {
        let [mut calm, mut disturbed] = [(); 2].map(|()| Run::new(1, drifts));
        for run in [&mut calm, &mut disturbed] {
            run.hire(0);
            run.update();
        }
        disturbed.dispatcher.leave(0).unwrap();
        disturbed.hire(1);
        let [expected, found] = [&mut calm, &mut disturbed].map(|run| (0..2).map(|_| run.update()).last().unwrap());
        assert!(if drifts { found[0][0] == Delivery::Lost(Loss::Diverged) } else { found == expected });
        assert_eq!((disturbed.training.clock().steps, disturbed.training.failures().count), (750, 0));
    }
}
