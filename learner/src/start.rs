//! The policy that a run starts from, which is a candidate like any other.
//!
//! A run first measures it on a few whole episodes. Uniform actions are written only if the trained policy is shown to be worse.
//! A policy that was given has more to lose, so it stays unless the trained one wins a *duel*: episodes with the same seeds.

use crate::assessment::{Background, Mean, Reading, Report, Seen, Tally};
use crate::ending::Situation;
use crate::ends::Ends;
use crate::problem::{Budget, Problem};
use crate::progress::{Clock, Stop};
use crate::uncertainty::UNSEEN;
use crate::utility::Utility;
use fitgrad_common::episodes::{Episodes, spans};
use fitgrad_common::policy::Policy;
use fitgrad_common::work::{MOST_REPEATS, Order, REPEAT};
use serde::{Deserialize, Serialize};

/// What measuring the start may take.
struct Allowance {
    /// The share of a budget for its first two episodes,
    of_two: f64,
    /// and the share and the steps for more.
    share: f64,
    steps: f64,
}

const UNIFORM: Allowance = Allowance { of_two: 0.1, share: 0.02, steps: 2500.0 };
const GIVEN: Allowance = Allowance { of_two: 0.25, share: 0.1, steps: 10_000.0 };
const MOST_EPISODES: usize = 30;
/// The share of a budget that one whole episode of the start may take.
const ONE_EPISODE: f64 = 0.25;
/// The budget that a run with none is taken to have.
const USUAL_STEPS: u64 = 100_000;
/// The standard errors that show a trained policy to be worse, with 95% confidence.
const SHOWN: f64 = 1.645;
/// The standard errors by which it must lead in a duel. With few episodes, a stricter test would throw real gains away.
const DOUBT: f64 = 0.5;

/// The start's own episodes.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Baseline {
    /// The number of the first, and the step at which they are cut.
    first: u64,
    cut: u32,
    /// What each earned of the goal, and their steps in all.
    scores: Vec<f64>,
    steps: u64,
    /// Their sums, while more are to come.
    tally: Option<Tally>,
    report: Option<Report>,
}

/// A trained policy that waits for its assessment until it has been compared with the start.
#[derive(Clone, Serialize, Deserialize)]
struct Challenger {
    policy: Policy,
    /// Why training has stopped, and under which budget.
    cause: Stop,
    budget: Budget,
    /// What it has earned on the seeds of the baseline's first episodes, and their steps in all.
    scores: Vec<f64>,
    steps: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Start {
    baseline: Baseline,
    challenger: Option<Challenger>,
    /// The challengers so far. Each has episode numbers of its own, so that a late report cannot be taken for another's.
    challengers: u64,
}

/// The policy that `problem` starts from.
pub(crate) fn first_policy(problem: &Problem) -> Policy {
    problem.settings.start.clone().unwrap_or_else(|| Policy::uniform(&problem.spec.spaces))
}

fn allowance(problem: &Problem) -> Allowance {
    if problem.settings.start.is_some() { GIVEN } else { UNIFORM }
}

/// Whether a trained policy must win a duel. Only a cumulative reward gives each episode a score.
fn has_duel(problem: &Problem) -> bool {
    problem.settings.start.is_some() && problem.goal.is_cumulative()
}

fn scores(problem: &Problem, episodes: &Episodes) -> Vec<f64> {
    if problem.aims_at_return() || !problem.goal.is_cumulative() {
        return episodes.returns();
    }
    let rewards = problem.cells.rewards(episodes, &problem.goal.tangent(&problem.cells.layout.zeros(), 0.0).shadow_reward);
    spans(&episodes.lengths)
        .map(|span| rewards[span].iter().zip(problem.objective.weights()).map(|(x, power)| x * power).sum())
        .collect()
}

fn mean_of(values: impl Iterator<Item = f64>) -> Mean {
    let mut mean = Mean::default();
    values.for_each(|value| mean.add(value));
    mean
}

impl Baseline {
    fn new(problem: &Problem, first: u64, cut: u32) -> Self {
        Self { first, cut, tally: Some(Tally::new(problem, cut).without_model()), ..Self::default() }
    }

    fn length(&self) -> f64 {
        if self.scores.is_empty() { self.cut.into() } else { self.steps as f64 / self.scores.len() as f64 }
    }

    /// How many episodes to collect next. Batches grow, so that a long episode is noticed before many are ordered.
    fn wanted(&self, problem: &Problem) -> usize {
        let (count, allowance) = (self.scores.len(), allowance(problem));
        let fits = |all: usize| {
            let steps = all as f64 * self.length();
            let spent = problem.settings.budget.spent(steps as u64, all as u64).unwrap_or(0.0);
            match all {
                1 => spent <= ONE_EPISODE,
                2 => spent <= allowance.of_two,
                _ => spent <= allowance.share && steps <= allowance.steps,
            }
        };
        (count + 1..=(3 * count + 1).min(MOST_EPISODES)).take_while(|&all| fits(all)).count()
    }
}

impl Start {
    /// One that has yet to be measured. An episode that may be too long for the budget is cut early.
    pub(crate) fn new(problem: &Problem) -> Self {
        let all = problem.settings.budget.steps.unwrap_or(USUAL_STEPS) as f64;
        let is_affordable = f64::from(problem.cut()) <= ONE_EPISODE * all;
        let cut = if is_affordable { problem.cut() } else { (UNIFORM.of_two * all).clamp(1.0, UNIFORM.steps) as u32 };
        Self {
            baseline: Some(Baseline::new(problem, 0, cut)).filter(|own| own.wanted(problem) > 0).unwrap_or_default(),
            ..Self::default()
        }
    }

    /// Whether the next round is its own.
    pub(crate) fn is_busy(&self) -> bool {
        self.baseline.tally.is_some() || self.challenger.is_some()
    }

    /// What its episodes showed.
    pub(crate) fn report(&self) -> Option<&Report> {
        self.baseline.report.as_ref()
    }

    /// The policy, the order and the expected length of its next round, if it is busy.
    pub(crate) fn round(&self, problem: &Problem, clock: Clock) -> Option<(Policy, Order, f64)> {
        let baseline = &self.baseline;
        let (policy, first, count) = match &self.challenger {
            _ if baseline.tally.is_some() => (first_policy(problem), clock.episodes, baseline.wanted(problem).max(1)),
            Some(Challenger { policy, scores, .. }) => {
                let first = baseline.first + (1 + self.challengers % MOST_REPEATS) * REPEAT + scores.len() as u64;
                (policy.clone(), first, scores.len().max(1).min(baseline.scores.len() - scores.len()))
            }
            None => return None,
        };
        Some((policy, Order::new(first, count as u32, baseline.cut), baseline.length()))
    }

    /// Takes the `episodes` of that round, which have been `seen`.
    pub(crate) fn take(&mut self, problem: &Problem, episodes: &Episodes, seen: &Seen) {
        let (baseline, steps) = (&mut self.baseline, episodes.step_count() as u64);
        let Some(mut tally) = baseline.tally.take() else {
            let challenger = self.challenger.as_mut().expect("it was busy");
            challenger.steps += steps;
            return challenger.scores.extend(scores(problem, episodes));
        };
        tally.add(problem, episodes, baseline.cut, seen);
        baseline.scores.extend(scores(problem, episodes));
        baseline.steps += steps;
        if baseline.wanted(problem) > 0 {
            baseline.tally = Some(tally);
        } else {
            baseline.report =
                Some(Report::new(&Reading::new(problem, &first_policy(problem), &tally, seen), &Background::default()));
        }
    }

    /// The cut at which to measure it again, if its episodes were cut before an end that has been found since.
    fn later_cut(&self, problem: &Problem, ends: Ends) -> Option<u32> {
        let is_affordable = problem.settings.budget.spent(ends.longest.into(), 1).is_none_or(|one| one <= ONE_EPISODE);
        let was_cut = self.report()?.totals.unfinished > 0.0 && ends.longest > self.baseline.cut;
        (was_cut && is_affordable).then(|| ends.cut(problem).min(ends.longest + 1))
    }

    /// The steps and the episodes that it needs when training is over.
    pub(crate) fn needs(&self, problem: &Problem, ends: Ends) -> [u64; 2] {
        let duels = u64::from(has_duel(problem));
        match self.later_cut(problem, ends) {
            Some(cut) => {
                let has_two =
                    problem.settings.budget.spent(2 * u64::from(cut), 2).is_none_or(|two| two <= allowance(problem).of_two);
                [cut.into(), 1].map(|one| one * (1 + u64::from(has_two)) * (1 + duels))
            }
            None => [self.baseline.steps, self.baseline.scores.len() as u64].map(|all| all * duels),
        }
    }

    /// Takes the trained `policy`, to be compared with the start.
    pub(crate) fn challenge(&mut self, problem: &Problem, clock: Clock, ends: Ends, cause: Stop, policy: Policy) {
        if let Some(cut) = self.later_cut(problem, ends) {
            self.baseline = Baseline::new(problem, clock.episodes, cut);
        }
        self.challengers += 1;
        self.challenger = Some(Challenger { policy, cause, budget: problem.settings.budget, scores: Vec::new(), steps: 0 });
    }

    /// Sends back a challenger that was trained for another `budget`.
    pub(crate) fn reopen(&mut self, budget: Budget) {
        self.challenger.take_if(|challenger| challenger.budget != budget);
    }

    /// The policy to assess and the cause, once the comparison is over.
    pub(crate) fn winner(&mut self, problem: &Problem) -> Option<(Policy, Stop)> {
        let baseline = &self.baseline;
        let is_over = |own: &mut Challenger| {
            let has_had_its_steps = own.scores.len() >= 2 && own.steps >= baseline.steps;
            baseline.tally.is_none() && (!has_duel(problem) || own.scores.len() == baseline.scores.len() || has_had_its_steps)
        };
        let Challenger { policy, cause, scores, .. } = self.challenger.take_if(is_over)?;
        Some((if scores.is_empty() || wins(&scores, &baseline.scores) { policy } else { first_policy(problem) }, cause))
    }

    /// Whether a `trained` policy's fresh episodes show it to be worse than the start. They were cut at `cut`.
    pub(crate) fn beats(&self, at: Situation, trained: &Report, cut: u32) -> bool {
        let Some(own) = self.report().filter(|own| own.breach.is_none()) else { return false };
        if !at.problem.aims_at_return() || own.totals.unfinished > 0.0 && cut != self.baseline.cut {
            return own.utility.estimate - trained.utility.estimate
                > SHOWN * own.utility.std_error.hypot(trained.utility.std_error);
        }
        // The start's few episodes may have missed a rare step that training has met, and learned to avoid.
        let rare = UNSEEN * (own.totals.of(0).mean() / own.totals.length.mean() - at.seen.rewards().overall().0);
        let [own, trained] = [own, trained].map(|report| report.totals.of(0));
        // A few episodes may agree by luck, so the trained policy's spread is at least the start's.
        let spread =
            Some(own.variance().max(trained.variance())).filter(|known| !known.is_nan()).unwrap_or(at.background.variance());
        let error = (if own.count > 1.0 { own.variance() } else { spread } / own.count + spread / trained.count).sqrt();
        own.mean() - trained.mean() > (SHOWN * error).hypot(rare / own.count) + 1e-9 * own.mean().abs()
    }
}

/// Whether `scores` beat those of the `baseline` on the same seeds, by more than their noise and one unlucky episode explain.
fn wins(scores: &[f64], baseline: &[f64]) -> bool {
    let leads = mean_of(scores.iter().zip(baseline).map(|(own, other)| own - other));
    let spread = mean_of(baseline.iter().copied()).variance().sqrt();
    leads.mean() > if leads.count > 1.0 { DOUBT * leads.std_error().hypot(spread / leads.count) } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duel_is_won_by_a_lead_that_luck_does_not_explain() {
        let baseline = [-300.0, -100.0, -200.0, -10.0];
        let shifted = |leads: [f64; 4]| baseline.iter().zip(leads).map(|(score, lead)| score + lead).collect::<Vec<_>>();
        // Without the shared seeds, a lead of 50 would be lost in a spread of 125.
        assert!(wins(&shifted([45.0, 55.0, 50.0, 50.0]), &baseline));
        assert!(!wins(&shifted([1.0, 1.0, 1.0, 1.0]), &baseline) && !wins(&shifted([290.0, -90.0, -50.0, 0.0]), &baseline));
    }
}
