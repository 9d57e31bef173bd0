//! The interval of a mean return, which must hold even when it rests on two episodes.
//!
//! Two episodes can agree by luck. So where there are few, their spread is at least that of training's last episodes, and the
//! outcomes that those showed may be among the ones that the few have missed.

use super::tally::Totals;
use crate::offline::estimate::Interval;
use crate::uncertainty::{NORMAL_95, student};
use fitgrad_common::episodes::{Episodes, spans};
use fitgrad_common::signals::Ranges;
use serde::{Deserialize, Serialize};

/// The episodes of training that are kept.
const RECENT: usize = 20;
/// Their weight falls in a straight line, to nothing at this many fresh episodes.
const ENOUGH: f64 = 30.0;
/// Each is compared with this many of its neighbours.
const NEIGHBOURS: usize = 3;
/// They add at most this many degrees of freedom, since they are of other policies.
const BORROWED: f64 = 5.0;

/// What training's own episodes have earned.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Background {
    /// The returns of the last ones, oldest first.
    recent: Vec<f64>,
    /// The least and the greatest return that has been among those.
    extremes: Option<(f64, f64)>,
}

impl Background {
    /// Takes `episodes`, apart from those that `is_whole` rejects by their position and length.
    pub(crate) fn observe(&mut self, episodes: &Episodes, is_whole: impl Fn(usize, std::ops::Range<usize>) -> bool) {
        let last = spans(&episodes.lengths).enumerate().skip(episodes.lengths.len().saturating_sub(RECENT));
        for (_, span) in last.filter(|(episode, span)| is_whole(*episode, span.clone())) {
            let total = span.map(|step| episodes.signals(step)[0]).sum();
            self.recent.push(total);
            self.extremes = Some(self.extremes.map_or((total, total), |(low, high)| (low.min(total), high.max(total))));
        }
        self.recent.drain(..self.recent.len().saturating_sub(RECENT));
    }

    /// Whether any two of its episodes have earned differently.
    pub(crate) fn has_varied(&self) -> bool {
        self.extremes.is_some_and(|(low, high)| low < high)
    }

    /// The variance of a return, from the differences of successive ones, which leave out the drift of learning.
    pub(crate) fn variance(&self) -> f64 {
        let squares: f64 = self.recent.windows(2).map(|pair| (pair[1] - pair[0]).powi(2)).sum();
        0.5 * squares / (self.recent.len().max(2) - 1) as f64
    }

    /// The most by which a return has been under the mean of the few before it, and over that of the few after it. A steady gain
    /// by learning shows as neither.
    fn surprises(&self) -> [f64; 2] {
        let mean = |returns: &[f64]| returns.iter().sum::<f64>() / returns.len() as f64;
        self.recent.windows(NEIGHBOURS + 1).fold([0.0, 0.0], |[fall, rise]: [f64; 2], run| {
            [fall.max(mean(&run[..NEIGHBOURS]) - run[NEIGHBOURS]), rise.max(run[0] - mean(&run[1..]))]
        })
    }

    /// The 95% interval of the mean return in `totals`. A step pays within `rewards`, and an episode has at most `longest` steps.
    pub fn interval(&self, totals: &Totals, mut rewards: Ranges, longest: u32) -> Interval<f64> {
        let (returns, usual) = (totals.of(0), totals.of(0).mean() / totals.length.mean());
        let (count, mean, weight) = (returns.count, returns.mean(), (1.0 - returns.count / ENOUGH).max(0.0));
        let variance = returns.variance().max(weight * self.variance());
        let borrowed = weight * (self.recent.len() as f64 - 1.0).clamp(0.0, BORROWED);
        let quantile_of_t = student(count + borrowed, 0.975);
        let sampling = if quantile_of_t.is_finite() { quantile_of_t * (variance / count).sqrt() } else { f64::INFINITY };

        // Where no step has ever paid anything, nothing shows the size of a reward. It is taken to be 1.
        if rewards.overall() == (0.0, 0.0) {
            rewards.include(1.0, false);
        }
        let (low, high) = rewards.overall();
        let of_ending = if rewards.can_end() { mean - rewards.last.0 } else { 0.0 };
        let mut jumps = [(usual - low).max(of_ending), high - usual];
        if let Some((_, best)) = self.extremes {
            let [fall, rise] = self.surprises();
            jumps = [jumps[0].max(weight * fall), jumps[1].max(weight * rise).max(best - mean)];
        }
        // The greatest chance of an outcome that this many episodes miss one time in twenty. It is about 3/n.
        let unseen = 1.0 - 0.05f64.powf(count.recip());
        let [below, above] = jumps.map(|jump| sampling.hypot(unseen * jump));
        let (least, most) = rewards.of_total(longest.into(), 1.0);
        let (lower, upper) = ((mean - below).max(least).min(mean), (mean + above).min(most).max(mean));
        let std_error = if sampling.is_finite() { (mean - lower).max(upper - mean) / NORMAL_95 } else { f64::NAN };
        Interval { estimate: mean, std_error, lower, upper }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fitgrad_common::random::{Purpose, Random, normal, stream};
    use fitgrad_numerics::vector::extent;
    use rand::RngExt;

    /// The share of 1,000 runs in which `count` fresh returns give an interval that holds `truth`, and its mean width.
    fn coverage(count: usize, truth: f64, draw: fn(&mut Random) -> f64) -> (f64, f64) {
        let (mut hits, mut width) = (0.0, 0.0);
        for seed in 0..1000 {
            let mut random = stream(seed, Purpose::Resample, 0);
            let recent: Vec<f64> = (0..RECENT).map(|_| draw(&mut random)).collect();
            let mut totals = Totals { signals: vec![Default::default()], ..Totals::default() };
            let mut rewards = Ranges::default();
            recent.iter().for_each(|total| rewards.include(total / 100.0, false));
            for _ in 0..count {
                totals.signals[0].add(draw(&mut random));
                totals.length.add(100.0);
            }
            let found = Background { extremes: Some(extent(recent.iter().copied())), recent }.interval(&totals, rewards, 200);
            hits += f64::from((found.lower..=found.upper).contains(&truth)) / 1000.0;
            width += (found.upper - found.lower) / 1000.0;
        }
        (hits, width)
    }

    #[test]
    fn few_episodes_give_an_interval_that_holds_the_mean_of_lucky_starts_and_of_rare_successes() {
        for count in [1, 2, 5, 20] {
            assert!(coverage(count, -140.0, |random| if random.random_bool(0.3) { 0.0 } else { -200.0 }).0 > 0.93, "{count}");
            assert!(coverage(count, 0.05, |random| random.random_bool(0.05).into()).0 > 0.93, "{count}");
        }
    }

    #[test]
    fn many_episodes_give_little_more_than_the_normal_interval() {
        let (hits, width) = coverage(400, 50.0, |random| 50.0 + 10.0 * normal(random));
        assert!((0.93..0.98).contains(&hits) && (width / (2.0 * NORMAL_95 * 0.5) - 1.0).abs() < 0.05, "{hits}, {width}");
    }
}
