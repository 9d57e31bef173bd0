//! The protocol's messages, and its decoders on damaged bytes.

use crate::theory::experiments::World;
use fitgrad_common::policy::Policy;
use fitgrad_common::random::{Purpose, Random, stream};
use fitgrad_common::work::Order;
use fitgrad_learner::problem::{Budget, Estimator, Problem};
use fitgrad_learner::stored::Checkpoint;
use fitgrad_learner::training::Training;
use fitgrad_proto::messages::{Answer, Command, Report};
use rand::RngExt;

fn checkpoint(training: &mut Training, problem: &Problem) -> Vec<u8> {
    Checkpoint::new(training, problem, "", 0.0).unwrap().encode()
}

pub fn small(env: &str, estimator: Estimator, steps: u64) -> World {
    let mut world = World::new(env, 0.9, false);
    (world.problem.settings.estimator, world.problem.settings.budget) =
        (estimator, Budget { steps: Some(steps), ..Budget::default() });
    world
}

#[test]
fn setups_and_policies_arrive_as_they_were_sent() {
    for env in ["Taxi-v4", "CartPole-v1", "Pendulum-v1"] {
        let World { recipe, problem } = World::new(env, 0.9, false);
        let spaces = &problem.spec.spaces;
        let arrived = |command: Command| Command::decode(command.encode(spaces), Some(spaces)).unwrap();
        let Command::Setup(7, own) = arrived(Command::Setup(7, Box::new((recipe.clone(), problem.spec.clone())))) else {
            panic!()
        };
        assert_eq!((format!("{:?}", own.0), &own.1), (format!("{recipe:?}"), &problem.spec));
        let policy = Training::new(&problem).unwrap().round(&problem).policy;
        assert!(matches!(arrived(Command::Policy(policy.clone().into())), Command::Policy(own) if *own == policy));
    }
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
        let report = Report { first: 0, answer: Answer::Episodes(episodes.unwrap()) };
        let (bytes, mut accepted) = (report.clone().encode(), 0);
        assert_eq!(Report::decode(bytes.clone(), &world.problem.spec), Ok(report));
        for _ in 0..20_000 {
            if let Ok(Report { answer: Answer::Episodes(episodes), .. }) =
                Report::decode(mutated(&bytes, &mut random).into(), &world.problem.spec)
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
