//! The cores of the learner and the actor on a virtual clock, through every kind of trouble.

use crate::protocol::small;
use crate::theory::experiments::World;
use fitgrad::{Axis, Description, Environment, Error, Result, Seat, Slot};
use fitgrad_actor::environments::Host;
use fitgrad_actor::rollout::{Cadence, Rollouts};
use fitgrad_actor::worker::Worker;
use fitgrad_cluster::dispatch::{Assignment, Dispatcher, Notice, Terms};
use fitgrad_cluster::feeder::Feeder;
use fitgrad_common::policy::Policy;
use fitgrad_common::random::{Purpose, Random, stream};
use fitgrad_common::segments::Widths;
use fitgrad_common::work::{Hosted, Order, Recipe, episode_stream};
use fitgrad_learner::cells::Cells;
use fitgrad_learner::problem::{Class, Estimator};
use fitgrad_learner::stored::Store;
use fitgrad_learner::training::{Demand, Experience, Round, Training};
use fitgrad_proto::messages::{Answer, Command, Report};
use rand::RngExt;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// A walk of 3 to 9 steps, or one time in eight of 70. With one seed in 23 it fails, up to 60 steps in.
struct Walk {
    /// The seed, the step and the place in each seat.
    seats: Vec<(u32, u32, f32)>,
}

fn is_cursed(seed: u32) -> bool {
    seed.is_multiple_of(23)
}

impl Environment for Walk {
    fn describe(&self) -> Description {
        Description {
            time_limit: Some(70),
            ..Description::new(vec![Axis::Real(None)], vec![Slot::Choice { first: -1, count: 3 }])
        }
    }

    fn seats(&self) -> usize {
        self.seats.len()
    }

    fn reset(&mut self, seat: &mut Seat, seed: u32) -> Result<()> {
        self.seats[seat.number] = (seed, 0, (seed % 11) as f32 - 5.0);
        seat.observation.push(&[self.seats[seat.number].2]);
        Ok(())
    }

    fn step(&mut self, seats: &mut [Seat]) -> Result<()> {
        for seat in seats {
            let (seed, step, place) = &mut self.seats[seat.number];
            if is_cursed(*seed) && *step == *seed % 61 {
                return Err(Error::Failure("the walker fell".into()));
            }
            *step += 1;
            *place += seat.action[0] as f32;
            seat.observation.push(&[*place]);
            seat.signals.push(-f64::from(place.abs()));
            seat.mask.extend((*step % 5 == 4).then_some([true, false, true]).into_iter().flatten());
            seat.terminated = !is_cursed(*seed) && !seed.is_multiple_of(8) && *step == 3 + *seed % 7;
        }
        Ok(())
    }
}

fn host(seats: usize) -> Host {
    Arc::new(move |_| Ok(Box::new(Walk { seats: vec![(0, 0, 0.0); seats] })))
}

/// `fitted` with learned features on a [`Walk`], made as cheap as it can be.
fn walk(parallel: u32) -> World {
    let mut world = small("CartPole-v1", Estimator::Fitted, 2600);
    world.recipe = Recipe::Hosted(Hosted::default());
    let problem = &mut world.problem;
    problem.spec = Rollouts::new(&world.recipe, 0, &*host(1)).unwrap().spec().clone();
    problem.cells = Cells::new(&problem.spec, problem.objective);
    (problem.settings.parallel, problem.settings.class) = (parallel, Class::Learned);
    for (name, value) in [("early_steps", 0.0), ("updates_per_step", 0.02), ("width", 16.0), ("batch", 16.0)] {
        problem.settings.learning.set(name, value).unwrap();
    }
    world
}

/// Actors whose reports are late, lost or damaged, and that come and go. `trouble` is the chance of each of these.
struct Cluster<'a> {
    world: &'a World,
    trouble: f64,
    dispatcher: Dispatcher,
    workers: BTreeMap<u64, Worker>,
    /// The reports on their way, by when they arrive.
    wire: BTreeMap<(u64, usize), (u64, Report)>,
    now: u64,
    sent: usize,
    segments: usize,
}

impl<'a> Cluster<'a> {
    fn new(world: &'a World, trouble: f64, training: &Training) -> Self {
        let terms = Terms { widths: Widths::of(&world.problem.spec), arrived: training.clock().episodes, ..Terms::default() };
        let dispatcher = Dispatcher::new(terms);
        Self { world, trouble, dispatcher, workers: BTreeMap::new(), wire: BTreeMap::new(), now: 0, sent: 0, segments: 0 }
    }

    fn hire(&mut self, random: &mut Random) {
        let cadence = Cadence { steps: random.random_range(1..40), least_wait: Duration::ZERO, most_wait: Duration::MAX };
        let (id, mut worker) = (random.random(), Worker::new(host(random.random_range(1..4)), cadence));
        let environment = (self.world.recipe.clone(), self.world.problem.spec.clone());
        worker.obey(Command::Setup(0, Box::new(environment)), &mut |_| Ok(())).unwrap();
        self.workers.insert(id, worker);
        self.dispatcher.join(id, id.to_string(), None).unwrap();
    }

    /// A connection keeps its reports in order, and once it has lost one it carries no more.
    fn carry_out(&mut self, Assignment { actor, order, placement, policy }: Assignment, random: &mut Random) {
        let (worker, mut reports) = (self.workers.get_mut(&actor).unwrap(), Vec::new());
        for command in [Command::Policy(policy), Command::Order(order, placement)] {
            let mut send = |report| {
                reports.push(report);
                Ok(())
            };
            worker.obey(command, &mut send).unwrap();
        }
        if random.random_bool(self.trouble) {
            reports.truncate(random.random_range(0..reports.len()));
        }
        let mut due = self.now + if random.random_bool(self.trouble) { random.random_range(0..20_000) } else { 0 };
        for mut report in reports {
            if let Answer::Episodes(episodes) = &mut report.answer
                && random.random_bool(self.trouble / 20.0)
            {
                *episodes = episodes.select(|episode| episode > 0);
            }
            due += random.random_range(1..30);
            self.sent += 1;
            self.wire.insert((due, self.sent), (actor, report));
        }
    }

    /// One turn. It is false if the learner has died.
    fn turn(&mut self, random: &mut Random) -> bool {
        // An episode in segments takes many turns, and must have a chance to outlive them.
        let churn = if self.world.problem.is_tabular() { self.trouble } else { self.trouble / 8.0 };
        if self.workers.is_empty() || random.random_bool(churn) {
            self.hire(random);
        }
        let is_stuck = self.wire.is_empty() && self.dispatcher.headcount().1 == 0;
        if random.random_bool(if is_stuck { 0.5 } else { churn * self.workers.len() as f64 / 8.0 }.min(1.0)) {
            let actor = *self.workers.keys().nth(random.random_range(0..self.workers.len())).unwrap();
            self.workers.remove(&actor);
            // So many losses in a row end a run, which is then resumed.
            if self.dispatcher.leave(actor).is_err() {
                return false;
            }
        }
        self.dispatcher.tick(Duration::from_millis(self.now));
        while let Some(assignment) = self.dispatcher.assign(Duration::from_millis(self.now)) {
            self.carry_out(assignment, random);
        }
        self.now = self.wire.keys().next().map_or(u64::MAX, |key| key.0).min(self.now + 500);
        if let Some((actor, report)) =
            self.wire.first_entry().filter(|entry| entry.key().0 <= self.now).map(|entry| entry.remove())
        {
            self.segments += usize::from(matches!(&report.answer, Answer::Segments(all) if !all.is_empty()));
            let report = Report::decode(report.encode(), &self.world.problem.spec).unwrap();
            self.dispatcher.deliver(actor, report, Duration::from_millis(self.now)).unwrap();
        }
        !random.random_bool(churn / 100.0)
    }
}

/// What a run came to.
#[derive(PartialEq)]
struct Ended {
    policy: Policy,
    steps: u64,
    failed: Vec<u32>,
}

/// Trains through a troubled [`Cluster`], with a learner that restarts from its checkpoints. Also returns the segments that arrived.
fn simulate(world: &World, trouble: f64, random: &mut Random) -> (Ended, usize) {
    let (problem, mut segments) = (&world.problem, 0);
    let mut saved = Saved::default();
    'life: loop {
        let mut training = saved.restore(world);
        let (mut cluster, mut feeder) = (Cluster::new(world, trouble, &training), None::<Feeder>);
        while training.stop(problem).is_none() {
            match training.demand(problem) {
                Demand::Window(stream) => {
                    feeder.take_if(|_| stream.windows == 0);
                    let feeder = feeder.get_or_insert_with(|| Feeder::new(stream, Widths::of(&problem.spec)));
                    feeder.follow(stream, &mut cluster.dispatcher.ledger);
                    let window = loop {
                        feeder.feed(&mut cluster.dispatcher.ledger);
                        match feeder.window() {
                            Some(window) => break window,
                            None if cluster.turn(random) => {}
                            None => continue 'life,
                        }
                    };
                    training.learn(problem, Experience::Window(window)).unwrap();
                }
                Demand::Round(round) => {
                    let first = round.order.first;
                    cluster.dispatcher.ledger.post(round.into());
                    let collected = loop {
                        match cluster.dispatcher.ledger.take(first) {
                            Some(collected) => break collected,
                            None if cluster.turn(random) => {}
                            None => continue 'life,
                        }
                    };
                    training.learn(problem, Experience::Round(&collected.episodes, &collected.failed)).unwrap();
                }
            }
            segments += std::mem::take(&mut cluster.segments);
            if random.random_bool(0.3) {
                saved.save(world, &mut training);
            }
        }
        let (policy, failed) = (training.policy(problem), training.failures().seeds.clone());
        return (Ended { policy, steps: training.clock().steps, failed }, segments);
    }
}

/// The last checkpoint: a table's in memory, and a network's in a folder with its replay.
#[derive(Default)]
struct Saved {
    bytes: Vec<u8>,
    folder: Option<(tempfile::TempDir, Store)>,
}

impl Saved {
    fn save(&mut self, world: &World, training: &mut Training) {
        let checkpoint = fitgrad_learner::stored::Checkpoint::new(training, &world.problem, "", 0.0).unwrap();
        if world.problem.is_tabular() {
            self.bytes = checkpoint.encode();
            return;
        }
        let fresh = || {
            tempfile::tempdir()
                .map(|folder| (Store::open(folder.path()).unwrap().0, folder))
                .map(|(store, folder)| (folder, store))
                .unwrap()
        };
        self.folder.get_or_insert_with(fresh).1.save(checkpoint, training).unwrap();
    }

    fn restore(&self, world: &World) -> Training {
        let checkpoint = match &self.folder {
            Some((folder, _)) => Store::open(folder.path()).unwrap().1,
            None => fitgrad_learner::stored::Checkpoint::decode(&self.bytes).ok(),
        };
        checkpoint.map_or_else(|| Training::new(&world.problem), |checkpoint| checkpoint.restore(&world.problem)).unwrap()
    }
}

fn assert_undisturbed(world: &World, schedules: u64) -> (Ended, usize) {
    let (calm, mut segments) = simulate(world, 0.0, &mut stream(0, Purpose::Resample, 0));
    for schedule in 1..=schedules {
        let mut random = stream(schedule, Purpose::Resample, 0);
        let (ended, more) = simulate(world, random.random_range(0.02..0.2), &mut random);
        assert!(ended == calm, "{:?}, schedule {schedule}", world.problem.settings.estimator);
        segments += more;
    }
    (calm, segments)
}

#[test]
fn a_thousand_troubled_schedules_give_the_undisturbed_policy() {
    for (estimator, steps) in [(Estimator::Fitted, 600), (Estimator::Variational, 2500), (Estimator::VarianceReduced, 4000)] {
        assert_undisturbed(&small("FrozenLake-v1", estimator, steps), 350);
    }
}

#[test]
fn so_do_those_whose_episodes_pause_move_and_fail() {
    let policies = [1, 7].map(|parallel| {
        let (calm, segments) = assert_undisturbed(&walk(parallel), 25);
        assert!(segments > 1000 && (2600..2860).contains(&calm.steps), "{segments} segments, {} steps", calm.steps);
        assert!(!calm.failed.is_empty() && calm.failed.iter().copied().all(is_cursed), "{:?}", calm.failed);
        calm.policy
    });
    assert!(policies[0] != policies[1]);
}

#[test]
fn segments_add_up_to_the_episodes_that_one_batch_has() {
    let world = walk(1);
    let policy = Training::new(&world.problem).unwrap().round(&world.problem).policy;
    let mut rollouts = Rollouts::new(&world.recipe, 0, &*host(1)).unwrap();
    rollouts.follow(policy.clone(), false);
    let first = (0..).find(|first| (0..20).all(|place| !is_cursed(episode_stream(0, first + place).1))).unwrap();
    let order = Order::new(first, 20, 70);
    for seed in 0..20 {
        let (mut cluster, mut random) =
            (Cluster::new(&world, 0.0, &Training::new(&world.problem).unwrap()), stream(seed, Purpose::Resample, 0));
        cluster.dispatcher.ledger.post(Round { order, policy: policy.clone(), length: 1e-9, is_probe: false }.into());
        let collected = loop {
            match cluster.dispatcher.ledger.take(first) {
                Some(collected) => break collected,
                None => cluster.turn(&mut random),
            };
        };
        assert!(collected.episodes == rollouts.run(order).unwrap());
    }
}

/// A dispatcher with one episode to give out, and this many actors.
fn one_episode(actors: u64) -> (Dispatcher, Report) {
    let (mut dispatcher, order, world) = (Dispatcher::default(), Order::new(0, 1, 5), World::new("Taxi-v4", 0.9, false));
    let policy = Policy::uniform(&world.problem.spec.spaces);
    dispatcher.ledger.post(Round { order, policy: policy.clone(), length: 5.0, is_probe: false }.into());
    (0..actors).for_each(|actor| dispatcher.join(actor, actor.to_string(), None).unwrap());
    (dispatcher, Report { first: 0, answer: Answer::Episodes(world.rollouts(0, policy).run(order).unwrap()) })
}

#[test]
fn a_slow_actor_keeps_its_order_while_another_is_given_it_too() {
    let (mut dispatcher, report) = one_episode(2);
    let assigned = [0, 500, 1500].map(Duration::from_millis).map(|now| {
        dispatcher.tick(now);
        dispatcher.assign(now).map(|assignment| assignment.actor)
    });
    assert_eq!(assigned, [Some(0), None, Some(1)]);
    dispatcher.deliver(0, report.clone(), Duration::from_secs(60)).unwrap();
    assert_eq!(Answer::Episodes(dispatcher.ledger.take(0).unwrap().episodes), report.answer);
}

#[test]
fn a_hung_simulator_is_recalled_and_each_further_try_has_longer() {
    let (mut dispatcher, _) = one_episode(0);
    let (mut now, mut waits) = (Duration::ZERO, Vec::new());
    for actor in 0..3 {
        dispatcher.join(actor, "same".into(), None).unwrap();
        dispatcher.assign(now).unwrap();
        (0..2).for_each(|_| dispatcher.deliver(actor, Report { first: 0, answer: Answer::Segments(Vec::new()) }, now).unwrap());
        waits.extend((1..1000).find(|&seconds| dispatcher.tick(now + Duration::from_secs(seconds)) == [actor]));
        now += Duration::from_secs(1000);
        dispatcher.deliver(actor, Report { first: 0, answer: Answer::Hung }, now).unwrap();
        dispatcher.leave(actor).unwrap();
    }
    assert_eq!(waits, [10, 30, 90]);
    assert!(
        matches!(dispatcher.notices.last(), Some(Notice::Replaced(words)) if words.contains(&episode_stream(0, 0).1.to_string()))
    );
}

#[test]
fn one_broken_machine_gets_no_episode_replaced_and_all_of_them_end_the_run() {
    let fail = |dispatcher: &mut Dispatcher| {
        let Assignment { actor, order, .. } = dispatcher.assign(Duration::from_secs(1 << 20))?;
        let answer = Answer::Failure(Error::Failure("the simulator broke".into()));
        Some(dispatcher.deliver(actor, Report { first: order.first, answer }, Duration::ZERO))
    };
    // The sound actor is busy with another job.
    let (mut dispatcher, _) = one_episode(2);
    let Assignment { order, policy, .. } = dispatcher.assign(Duration::ZERO).unwrap();
    dispatcher
        .ledger
        .post(Round { order: Order { first: 1, ..order }, policy: (*policy).clone(), length: 5.0, is_probe: false }.into());
    assert_eq!([(); 3].map(|()| fail(&mut dispatcher)), [Some(Ok(())), Some(Ok(())), None]);

    let (mut dispatcher, _) = one_episode(2);
    let error = (0..9).find_map(|_| fail(&mut dispatcher).unwrap().err()).unwrap().to_string();
    assert!(error.contains("3 of 3 episodes") && error.contains("the simulator broke"), "{error}");
}
