//! Per-decision importance sampling (GPOMDP), the baseline that needs the logging policy's probabilities.

use super::errors::{percentiles, resample, second_moments};
use super::evidence::reward_range;
use super::{Asked, Doubts, Estimate, Interval};
use crate::on_policy::{NoCritic, Sampler, accumulate, scores};
use crate::problem::Problem;
use crate::utility::Utility;
use fitgrad_common::episodes::{Episodes, spans};
use fitgrad_common::policy::Policy;
use fitgrad_common::random::{Purpose, stream};
use fitgrad_common::{Result, refuse};
use fitgrad_numerics::vector::{add_scaled, dot, norm, scaled, shifted};

/// Estimates from `episodes` whose steps were logged with these `probabilities`.
pub fn estimate(
    problem: &Problem,
    policy: &Policy,
    episodes: &Episodes,
    probabilities: &[f64],
    asked: Asked,
) -> Result<Estimate> {
    let logarithms =
        scores::log_probabilities(policy, episodes).iter().zip(probabilities).map(|(new, old)| new - old.ln()).collect();
    let (ratios, sampler, goal) = (accumulate(episodes, logarithms, f64::exp), Sampler { problem, policy }, &problem.goal);
    let occupancy = sampler.occupancy(&NoCritic, episodes, Some(&ratios));
    if !occupancy.iter().all(|x| x.is_finite()) {
        refuse!("the importance weights overflow on these episodes; use `--estimator fitted`, or a --horizon");
    }
    let gradient_at = |shadow_reward: &[f64]| sampler.score_gradient(&NoCritic, episodes, shadow_reward, Some(&ratios));
    let shadow_reward = goal.tangent(&occupancy, 0.0).shadow_reward;
    let point = [&[goal.value(&occupancy)], &gradient_at(&shadow_reward)[..]].concat();
    asked.check_size(point.len() - 1)?;
    // Episodes are taken in groups, as many as time and memory allow, and each group's influence is found.
    let groups = if goal.is_linear() {
        (20_000_000 / point.len().max(occupancy.len()).max(dictionary(episodes))).clamp(50, 5000)
    } else {
        100
    };
    let (mut influences, mut rest) = (Vec::new(), &ratios[..]);
    for group in episodes.split(groups) {
        (asked.check)()?;
        let own = rest.split_off(..group.step_count());
        let share = group.lengths.len() as f64 / episodes.lengths.len() as f64;
        let change = scaled(share, &shifted(&sampler.occupancy(&NoCritic, &group, own), -1.0, &occupancy));
        let mut influence =
            scaled(share, &shifted(&sampler.score_gradient(&NoCritic, &group, &shadow_reward, own), -1.0, &point[1..]));
        if !goal.is_linear() {
            add_scaled(&mut influence, 1.0, &gradient_at(&goal.curvature(&occupancy, 1e-6, &change)));
        }
        influences.push([&[dot(&shadow_reward, &change)], &influence[..]].concat());
    }
    let of_utility: Vec<f64> = influences.iter().map(|influence| influence[0]).collect();
    let (all, covariance) = if let Some(resamples) = asked.bootstrap {
        let replicate = |i: usize| {
            let (times, mut sum) =
                (resample(influences.len(), &mut stream(problem.settings.seed, Purpose::Resample, i as u64)), point.clone());
            influences.iter().zip(times).for_each(|(influence, times)| add_scaled(&mut sum, times, influence));
            sum
        };
        percentiles(point.clone(), &(0..resamples).map(replicate).collect::<Vec<_>>(), asked)
    } else {
        influences.iter_mut().for_each(|influence| _ = influence.remove(0));
        let (variances, covariance) = second_moments(&influences, asked);
        let errors = [norm(&of_utility)].into_iter().chain(variances.iter().map(|v| v.sqrt())).collect();
        (Interval::normal(point, errors, asked.deviations_among(episodes.lengths.len())), covariance)
    };
    let weights: Vec<f64> = spans(&episodes.lengths)
        .flat_map(|span| ratios[span].iter().zip(problem.objective.weights()).map(|(w, power)| w * power))
        .collect();
    let mut estimate = Estimate { covariance, ..Estimate::new(all, (weights.iter().sum(), dot(&weights, &weights)), episodes) };
    let (lost, (low, high)) = (unseen_time(problem, episodes, &ratios), reward_range(problem, &shadow_reward));
    let (low, high) = (lost * low.min(0.0), lost * high.max(0.0));
    (estimate.utility.lower, estimate.utility.upper) = (estimate.utility.lower + low, estimate.utility.upper + high);
    estimate.doubts = Doubts { influences: of_utility, unknown: [-low, high], ..Doubts::default() };
    estimate.gradient.lower.iter_mut().for_each(|end| *end -= 0.25 * (high - low));
    estimate.gradient.upper.iter_mut().for_each(|end| *end += 0.25 * (high - low));
    if let Policy::Tabular(_) = policy {
        let mut study = super::Study::new(problem, policy, episodes)?;
        let (weights, fit) = study.sound_fit()?;
        study.allow_for_unknown_pairs(&weights, &fit, &mut estimate)?;
    }
    estimate.withhold_if_unsupported(false);
    Ok(estimate)
}

/// The policy's discounted time that the weighted episodes do not show: what follows their cuts, and what is missing from
/// steps whose weights, which should average 1, have collapsed.
fn unseen_time(problem: &Problem, episodes: &Episodes, ratios: &[f64]) -> f64 {
    let (objective, count) = (problem.objective, episodes.lengths.len() as f64);
    let longest = episodes.lengths.iter().copied().max().unwrap_or(0) as usize;
    // An episode keeps its last weight, so each step's mean is a running sum of changes.
    let (mut changes, mut lost) = (vec![0.0; longest], 0.0);
    for (episode, span) in spans(&episodes.lengths).enumerate() {
        let own = &ratios[span.clone()];
        changes
            .iter_mut()
            .zip(own)
            .zip([&0.0].into_iter().chain(own))
            .for_each(|((sum, now), before)| *sum += (now - before) / count);
        if !episodes.terminated(episode, &span) {
            let left = Some(objective.remaining(span.len())).filter(|left| left.is_finite());
            lost += own[own.len() - 1] * left.unwrap_or(longest as f64) / count;
        }
    }
    let mut mean = 0.0;
    for (change, power) in changes.iter().zip(objective.weights()) {
        mean += change;
        lost += if mean < 0.5 { power * (1.0 - mean) } else { 0.0 };
    }
    lost + if mean < 0.5 && objective.total().is_finite() { (1.0 - mean) * objective.remaining(longest) } else { 0.0 }
}

/// The size of the dictionary that each group carries.
fn dictionary(episodes: &Episodes) -> usize {
    if let fitgrad_common::episodes::Steps::Table(steps) = &episodes.steps { steps.pair.len() } else { 0 }
}
