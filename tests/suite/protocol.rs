//! The protocol's cores on a virtual clock, and its decoders on damaged bytes.

use crate::theory::experiments::World;
use fitgrad_actor::{environments::no_host, worker::Worker};
use fitgrad_common::policy::Policy;
use fitgrad_common::random::{Purpose, Random, stream};
use fitgrad_common::{Error, work::Order};
use fitgrad_learner::cluster::dispatch::Dispatcher;
use fitgrad_learner::problem::{Budget, Estimator, Problem};
use fitgrad_learner::stored::Checkpoint;
use fitgrad_learner::training::Training;
use fitgrad_proto::messages::{Command, Report};
use rand::RngExt;
use std::collections::BTreeMap;
use std::time::Duration;

fn checkpoint(training: &mut Training, problem: &Problem) -> Vec<u8> {
    Checkpoint::new(training, problem, "", 0.0).unwrap().encode()
}

/// Trains through reports that are lost, late, doubled or damaged, and actors and a learner that restart.
/// `trouble` is the chance of each of these.
fn simulate(world: &World, trouble: f64, random: &mut Random) -> Policy {
    let (problem, mut worker) = (&world.problem, Worker::new(std::sync::Arc::new(no_host)));
    worker.obey(Command::Setup(0, Box::new((world.recipe.clone(), problem.spec.clone()))));
    let (mut saved, mut now, mut next_actor) = (checkpoint(&mut Training::new(problem).unwrap(), problem), 0, 0);
    'life: loop {
        let mut training = Checkpoint::decode(&saved).unwrap().restore(problem).unwrap();
        let (mut dispatcher, mut actors, mut wire) = (Dispatcher::default(), Vec::new(), BTreeMap::new());
        while training.stop(problem).is_none() {
            let round = training.round(problem);
            dispatcher.begin(round.order, round.length);
            worker.obey(Command::Parameters(round.version, round.policy));
            let episodes = loop {
                if random.random_bool(trouble / 20.0) {
                    continue 'life;
                }
                if actors.is_empty() || random.random_bool(trouble) {
                    next_actor += 1;
                    actors.push(next_actor);
                    dispatcher.join(next_actor);
                }
                if random.random_bool(trouble) {
                    dispatcher.leave(actors.swap_remove(random.random_range(0..actors.len()))).unwrap();
                }
                while let Some((actor, order)) = dispatcher.assign(Duration::from_millis(now)) {
                    let mut report = worker.obey(Command::Order(order)).unwrap();
                    if random.random_bool(trouble / 20.0) {
                        report.episodes = report.episodes.map(|episodes| episodes.select(|episode| episode > 0));
                    }
                    for _ in 0..1 + u32::from(random.random_bool(trouble)) - u32::from(random.random_bool(trouble)) {
                        let longest = if random.random_bool(trouble) { 20_000 } else { 30 };
                        wire.insert((now + random.random_range(1..longest), random.random::<u64>()), (actor, report.encode()));
                    }
                }
                now = wire.keys().next().map_or(u64::MAX, |key| key.0).min(now + 500);
                if let Some((actor, bytes)) = wire.first_entry().filter(|entry| entry.key().0 <= now).map(|entry| entry.remove())
                {
                    let report = Report::decode(bytes, &problem.spec).unwrap();
                    // An order that fails three times running ends the run, and the run is then resumed.
                    if dispatcher.deliver(actor, report.first, report.episodes, Duration::from_millis(now)).is_err() {
                        continue 'life;
                    }
                }
                if let Some(episodes) = dispatcher.collect() {
                    break episodes;
                }
            };
            training.learn(problem, &episodes).unwrap();
            if random.random() {
                saved = checkpoint(&mut training, problem);
            }
        }
        return training.policy(problem);
    }
}

fn small(env: &str, estimator: Estimator, steps: u64) -> World {
    let mut world = World::new(env, 0.9, false);
    (world.problem.settings.estimator, world.problem.settings.budget) =
        (estimator, Budget { steps: Some(steps), ..Budget::default() });
    world
}

#[test]
fn a_thousand_troubled_schedules_give_the_undisturbed_policy() {
    for (estimator, steps) in [(Estimator::Fitted, 600), (Estimator::Variational, 2500), (Estimator::VarianceReduced, 4000)] {
        let world = small("FrozenLake-v1", estimator, steps);
        let calm = simulate(&world, 0.0, &mut stream(0, Purpose::Resample, 0));
        for schedule in 1..=350 {
            let mut random = stream(schedule, Purpose::Resample, 0);
            assert!(simulate(&world, random.random_range(0.02..0.2), &mut random) == calm, "{estimator:?}, schedule {schedule}");
        }
    }
}

#[test]
fn a_slow_actor_keeps_its_order_while_another_is_given_it_too() {
    let (mut dispatcher, order, world) = (Dispatcher::default(), Order::new(0, 1, 5), World::new("Taxi-v4", 0.9, false));
    dispatcher.begin(order, 5.0);
    [1, 2].into_iter().for_each(|actor| dispatcher.join(actor));
    let assigned = [0, 500, 1500].map(|now| dispatcher.assign(Duration::from_millis(now)));
    assert_eq!(assigned, [Some((1, order)), None, Some((2, order))]);
    let episodes = world.rollouts(0, Policy::uniform(&world.problem.spec.spaces)).run(order).unwrap();
    assert_eq!(dispatcher.deliver(1, 0, Ok(episodes.clone()), Duration::from_secs(60)), Ok(None));
    assert_eq!(dispatcher.collect(), Some(episodes));
}

#[test]
fn an_order_that_always_fails_ends_the_run_with_its_cause() {
    let (mut dispatcher, cause) = (Dispatcher::default(), Error::Failure("the simulator broke".into()));
    dispatcher.begin(Order::new(0, 1, 5), 5.0);
    dispatcher.join(1);
    let attempts =
        [(); 3].map(|()| dispatcher.assign(Duration::ZERO).map(|_| dispatcher.deliver(1, 0, Err(cause.clone()), Duration::ZERO)));
    assert_eq!(attempts, [Some(Ok(Some(cause.clone()))), Some(Ok(Some(cause.clone()))), Some(Err(cause))]);
}

fn mutated(bytes: &[u8], random: &mut Random) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..random.random_range(1..4) {
        let place = random.random_range(0..bytes.len());
        match random.random_range(0..8) {
            0 => bytes.truncate(place + 1),
            1 => bytes.insert(place, random.random()),
            2 => bytes[place] = 0xff,
            _ => bytes[place] ^= 1 << random.random_range(0..8),
        }
    }
    bytes
}

#[test]
fn fuzzed_batches_are_rejected_or_can_be_learned_from() {
    for env in ["FrozenLake-v1", "CartPole-v1", "Pendulum-v1"] {
        let (world, mut random) = (small(env, Estimator::Fitted, 100), stream(0, Purpose::Resample, 0));
        let episodes = world.rollouts(0, Policy::uniform(&world.problem.spec.spaces)).run(Order::new(0, 3, 6));
        let (bytes, mut accepted) = (Report { first: 0, version: 0, episodes: episodes.clone() }.encode(), 0);
        assert_eq!(Report::decode(bytes.clone(), &world.problem.spec).unwrap().episodes, episodes);
        for _ in 0..20_000 {
            if let Ok(episodes) =
                Report::decode(mutated(&bytes, &mut random).into(), &world.problem.spec).and_then(|report| report.episodes)
            {
                accepted += 1;
                assert!(episodes.returns().iter().all(|total| total.is_finite()));
                let mut training = Training::new(&world.problem).unwrap();
                if accepted <= 100 && training.learn(&world.problem, &episodes).is_ok() {
                    assert!(training.round(&world.problem).policy.is_finite());
                }
            }
        }
        assert!((100..19_000).contains(&accepted), "{env}: {accepted}");
    }
}

#[test]
fn fuzzed_checkpoints_are_refused() {
    let (world, mut random) = (World::new("FrozenLake-v1", 0.9, false), stream(0, Purpose::Resample, 0));
    let (bytes, mut malformed) = (checkpoint(&mut Training::new(&world.problem).unwrap(), &world.problem), 0);
    for _ in 0..20_000 {
        let mut damaged = mutated(&bytes, &mut random);
        assert!(damaged == bytes || Checkpoint::decode(&damaged).is_err());
        // With the checksum put right, the damage reaches the decoder itself.
        if let Some((head, body)) = damaged.split_at_mut_checked(16) {
            head[12..].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
            malformed += u32::from(Checkpoint::decode(&damaged).and_then(|found| found.restore(&world.problem)).is_err());
        }
    }
    assert!(malformed > 1000);
}
