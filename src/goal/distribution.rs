//! The utilities of where a policy goes: exact on the cells of a table or a grid, and otherwise sampled.

use super::Origin;
use crate::options::{GoalOptions, LogOptions};
use fitgrad_common::spaces::{Spaces, Spec};
use fitgrad_common::{Result, refuse};
use fitgrad_files::log::{Log, Reading};
use fitgrad_files::tables::features;
use fitgrad_learner::cells::Cells;
use fitgrad_learner::utility::sampled::{self, Coordinate, Coordinates, ExpectedFeatures, OfFeatures, Sampled, SampledTerm};
use fitgrad_learner::utility::{Coverage, Divergence, Utility};
use std::collections::HashMap;
use std::{path::Path, sync::Arc};

/// Makes them for one goal.
pub(super) struct Measured<'a> {
    pub options: &'a GoalOptions,
    pub spec: &'a Spec,
    pub logs: &'a LogOptions,
    /// Whether occupancies have cells.
    pub has_grid: bool,
}

/// `utility` as a term, at the next free place.
fn placed(utility: impl Sampled + 'static, cells: &mut Cells) -> Arc<dyn Utility> {
    let place = cells.layout.zeros().len();
    cells.layout.estimated += 1;
    Arc::new(SampledTerm { place, utility: Box::new(utility) })
}

impl Measured<'_> {
    /// The points of a sampled term, unless there are cells.
    fn coordinates(&self, cells: &Cells, has_actions: bool) -> Option<Coordinates> {
        let Spaces::Vector(spaces) = &self.spec.spaces else { return None };
        (!self.has_grid).then(|| Coordinates::new(self.spec, spaces, &cells.over, has_actions))
    }

    /// A number for each state, which is shared by those that agree in the chosen positions. A grid has no others.
    fn groups(&self, cells: &Cells) -> Vec<u32> {
        let is_whole = cells.over.is_empty() || matches!(self.spec.spaces, Spaces::Vector(_));
        let mut numbers = HashMap::new();
        let mut groups = Vec::new();
        for label in &cells.layout.table.states {
            let chosen = label.split('|').enumerate().filter(|(j, _)| is_whole || cells.over.contains(&Coordinate::Axis(*j)));
            let next = numbers.len() as u32;
            groups.push(*numbers.entry(chosen.collect::<Vec<_>>()).or_insert(next));
        }
        groups
    }

    pub(super) fn entropy(&self, cells: &mut Cells) -> Arc<dyn Utility> {
        match self.coordinates(cells, false) {
            Some(coordinates) => placed(sampled::Entropy(coordinates), cells),
            None => Arc::new(Divergence::entropy_over(&cells.layout, &self.groups(cells))),
        }
    }

    pub(super) fn coverage(&self, cells: &mut Cells) -> Result<Arc<dyn Utility>> {
        if let Some(coordinates) = self.coordinates(cells, false) {
            return Ok(placed(sampled::PolynomialCoverage::new(coordinates)?, cells));
        }
        let features = match (&self.options.coverage_features, cells.grid_features()) {
            (Some(path), _) => features::read(path, &cells.layout.table.states)?,
            (None, Some(features)) => features,
            (None, None) if cells.over.is_empty() => refuse!("--utility coverage needs --coverage-features, or --over"),
            (None, None) => {
                let groups = self.groups(cells);
                let count = groups.iter().max().map_or(0, |last| last + 1);
                Coverage::check_size(count as usize)?;
                groups.iter().map(|&own| (0..count).map(|group| f64::from(group == own)).collect()).collect()
            }
        };
        Ok(Arc::new(Coverage::new(&cells.layout, &features)?))
    }

    pub(super) fn imitation(&self, cells: &mut Cells) -> Result<Arc<dyn Utility>> {
        let (log, objective) = (self.demonstrations(cells)?, self.options.time.objective()?);
        let episodes = Arc::new(log.episodes(&self.spec.spaces)?);
        cells.demonstrations = Some(episodes.clone());
        if let Some(coordinates) = self.coordinates(cells, log.has_actions) {
            return Ok(placed(sampled::Imitation::new(episodes, log.has_actions, coordinates, objective), cells));
        }
        let demonstrated = cells.demonstrated(&episodes, objective);
        Ok(Arc::new(match log.has_actions && cells.over.is_empty() {
            true => Divergence::imitation(&cells.layout, demonstrated),
            false => Divergence::imitation_over(&cells.layout, &self.groups(cells), &demonstrated),
        }))
    }

    /// They are read for all the environment's signals, and need only those that are imitated.
    fn demonstrations(&self, cells: &Cells) -> Result<Log> {
        let names = self.spec.signals.iter().map(|signal| signal.name.clone()).enumerate().skip(1);
        let signals: Vec<String> = names.clone().map(|(_, name)| name).collect();
        let optional: Vec<String> =
            names.filter(|(j, _)| !cells.over.contains(&Coordinate::Signal(*j))).map(|(_, name)| name).collect();
        let path = self.options.demonstrations.as_deref().unwrap_or(Path::new(""));
        let reading = Reading { demonstrations: true, signals: &signals, optional: &optional, ..self.logs.reading() };
        // `--column` describes `--data` first, so demonstrations may also have the standard names.
        let log =
            Log::open(path, reading).or_else(|error| Log::open(path, Reading { columns: &[], ..reading }).or(Err(error)))?;
        if !log.has_actions {
            tracing::warn!("the demonstrations have no `action` column, so only their states are imitated; --column names one");
        }
        Ok(log)
    }

    pub(super) fn of_features(
        &self,
        function: Arc<dyn OfFeatures>,
        cells: &mut Cells,
        origin: Origin,
    ) -> Result<Arc<dyn Utility>> {
        match &self.spec.spaces {
            Spaces::Table(_) => Ok(Arc::new(ExpectedFeatures::on_table(function, &cells.layout)?)),
            Spaces::Vector(_) if origin == Origin::Log => refuse!("on vectors, a utility of features needs an --env"),
            Spaces::Vector(spaces) => Ok(placed(ExpectedFeatures::new(function, spaces)?, cells)),
        }
    }
}
