//! Cross-validation: building the training set of each split, solving it, and scoring the result on the test rows.
//!
//! If the full training set has a Gram matrix, each split is merged from moments of folds and solved on its own.
//! Otherwise splits are solved in batches from the rows, so that they share their passes over X.

mod fold_group;
mod population;
mod scoring;
mod test_set;

pub(crate) use population::Population;
pub(crate) use test_set::TestSet;

use std::sync::Arc;

use crate::error::ensure;
use crate::kernels::split_range;
use crate::statistics::{Moments, RowSource, Split, Splits, TrainingSet};
use crate::{Fit, HeldOut, Result, Runtime, Validate};
use fold_group::{FoldGroup, FoldMoments, group_splits};

/// Solves several training sets over the same data, and returns one [`Fit`] for each.
pub(crate) type Solver<'s> = &'s (dyn Fn(&[&TrainingSet]) -> Result<Vec<Fit>> + Sync);

/// A training set with its test set. The set of all rows has none.
struct Task<'t> {
    set: &'t TrainingSet<'t>,
    test: Option<TestSet<'t>>,
}

/// What [`CrossValidator::run`] does with the training sets.
struct Job<'j, T> {
    full_set: &'j TrainingSet<'j>,
    includes_full_set: bool,
    /// The memory that `process` needs for each set of a batch.
    bytes_per_set: f64,
    /// Returns one result for each task of a batch.
    process: &'j (dyn Fn(&[Task]) -> Result<Vec<T>> + Sync),
}

/// A population and its splits.
pub(crate) struct CrossValidator<'a> {
    population: Population<'a>,
    splits: Vec<Arc<Split>>,
    /// Empty until [`Self::compute_total_moments`] is called.
    groups: Vec<FoldGroup>,
    /// The moments of the leading groups, as far as they fit the workspace limit.
    cached_moments: Vec<FoldMoments>,
}

impl<'a> CrossValidator<'a> {
    pub fn new(population: Population<'a>, splits: Splits) -> Result<Self> {
        splits.check_row_count(population.len())?;
        Ok(Self {
            population,
            splits: splits.into_vec(),
            groups: Vec::new(),
            cached_moments: Vec::new(),
        })
    }

    pub fn population(&self) -> &Population<'a> {
        &self.population
    }

    pub fn splits(&self) -> &[Arc<Split>] {
        &self.splits
    }

    /// The moments of the whole population. It also groups the splits, and shares its pass over X with the first group.
    pub fn compute_total_moments(&mut self, runtime: &Runtime) -> Result<Moments> {
        let data = match &self.population {
            Population::Rows(data) => data,
            Population::Parts(parts) => {
                self.groups = group_splits(&self.splits, parts.len(), usize::MAX)?;
                return Moments::merge(parts.iter().map(Arc::as_ref), runtime);
            }
        };
        let capacity = ((data.shape().workspace_byte_limit() as f64 / Moments::compute_byte_count(data))
            as usize)
            .max(2);
        self.groups = group_splits(&self.splits, self.population.len(), capacity - 1)?;
        let mut moments_count = 0;
        for group in &self.groups {
            moments_count += group.split_indices.len() + usize::from(group.has_remainder);
            if moments_count > capacity {
                break;
            }
            self.cached_moments
                .push(FoldMoments::new(&self.population, &self.splits, group, runtime)?);
        }
        match self.cached_moments.first() {
            Some(moments) if self.splits[0].train.is_none() => moments.merge_all(runtime),
            _ => Moments::from_dataset(data, runtime),
        }
    }

    /// Solves and scores every split, and returns those results in the fit of `full_set`. `bytes_per_set` is the memory
    /// that `solver` needs for each set of a batch.
    pub fn fit(
        &self,
        full_set: &TrainingSet,
        validate: Validate,
        bytes_per_set: f64,
        solver: Solver,
        runtime: &Runtime,
    ) -> Result<Fit> {
        enum Outcome {
            FullSet(Fit),
            Split(HeldOut),
        }
        let process = |tasks: &[Task]| {
            let sets: Vec<&TrainingSet> = tasks.iter().map(|task| task.set).collect();
            runtime.map(tasks.iter().zip(solver(&sets)?), |(task, fit)| {
                let Some(test) = &task.test else {
                    return Ok(Outcome::FullSet(fit));
                };
                let scores = test.score(task.set, &fit, runtime)?;
                let fit = (validate == Validate::Solutions).then_some(fit);
                Ok(Outcome::Split(HeldOut { fit, ..scores }))
            })
        };
        let job = Job {
            full_set,
            includes_full_set: validate != Validate::ErrorsOnly,
            bytes_per_set,
            process: &process,
        };
        let (mut full_fit, mut held_out) = (full_set.build_fit(Vec::new(), ""), Vec::new());
        for outcome in self.run(&job, runtime)? {
            match outcome {
                Outcome::FullSet(fit) => full_fit = fit,
                Outcome::Split(result) => held_out.push(result),
            }
        }
        Ok(Fit { held_out, ..full_fit })
    }

    /// The result of `score_split` for each split, for a solver that does its own scoring.
    pub fn score(
        &self,
        full_set: &TrainingSet,
        bytes_per_set: f64,
        score_split: &(dyn Fn(&TrainingSet, &TestSet) -> Result<HeldOut> + Sync),
        runtime: &Runtime,
    ) -> Result<Vec<HeldOut>> {
        let process = |tasks: &[Task]| {
            let splits = tasks
                .iter()
                .filter_map(|task| Some((task.set, task.test.as_ref()?)));
            runtime.map(splits, |(set, test)| score_split(set, test))
        };
        let job = Job {
            full_set,
            includes_full_set: false,
            bytes_per_set,
            process: &process,
        };
        self.run(&job, runtime)
    }

    /// The result for the full set, if `job` includes it, and then that for each split.
    fn run<T: Send>(&self, job: &Job<T>, runtime: &Runtime) -> Result<Vec<T>> {
        ensure!(
            !self.splits.is_empty(),
            "cross-validation requires at least one split"
        );
        if job.full_set.gram.is_some() {
            self.run_on_moments(job, runtime)
        } else {
            self.run_on_rows(job, runtime)
        }
    }

    /// Each training set is merged, solved and dropped in one task, so few exist at once.
    fn run_on_moments<T: Send>(&self, job: &Job<T>, runtime: &Runtime) -> Result<Vec<T>> {
        let mut results = Vec::new();
        for (group_index, group) in self.groups.iter().enumerate() {
            let uncached;
            let moments = if let Some(moments) = self.cached_moments.get(group_index) {
                moments
            } else {
                uncached = FoldMoments::new(&self.population, &self.splits, group, runtime)?;
                &uncached
            };
            // `None` is the full set, which is solved in parallel with the first group.
            let splits = (group_index == 0 && job.includes_full_set)
                .then_some(None)
                .into_iter()
                .chain(self.splits[group.split_indices.clone()].iter().map(Some));
            let group_results = runtime.map(splits, |split| {
                let Some(split) = split else {
                    return (job.process)(&[Task {
                        set: job.full_set,
                        test: None,
                    }]);
                };
                let (fold, data) = (split.index - group.split_indices.start, self.population.dataset());
                let training_moments = moments.merge_all_except(fold, runtime)?;
                ensure!(
                    training_moments.total_weight() > 0.0,
                    "the total weight of the training rows of fold {} is zero",
                    split.index
                );
                let source = data.map(|data| RowSource::new(data, Some(split)));
                let set =
                    TrainingSet::from_moments(training_moments, job.full_set.fit_intercept, source, runtime)?;
                let test = TestSet {
                    split,
                    moments: Some(moments.test_moments(fold)),
                    has_rows: data.is_some(),
                };
                (job.process)(&[Task {
                    set: &set,
                    test: Some(test),
                }])
            })?;
            results.extend(group_results.into_iter().flatten());
        }
        Ok(results)
    }

    /// Processes as many sets together as the workspace limit allows.
    fn run_on_rows<T: Send>(&self, job: &Job<T>, runtime: &Runtime) -> Result<Vec<T>> {
        const MAX_BATCH_SIZE: f64 = 32.0;
        let (full_set, data) = (job.full_set, &job.full_set.require_rows()?.data);
        let batch_size = (data.shape().workspace_byte_limit() as f64 / job.bytes_per_set)
            .clamp(1.0, MAX_BATCH_SIZE) as usize;
        let mut results = Vec::new();
        // Set 0 is the full set, and set `k + 1` belongs to split `k`.
        for batch in split_range(
            usize::from(!job.includes_full_set)..1 + self.splits.len(),
            batch_size,
        ) {
            let splits = &self.splits[batch.start.max(1) - 1..batch.end - 1];
            let sets = runtime.map(splits, |split| {
                TrainingSet::from_rows(RowSource::new(data, Some(split)), full_set.fit_intercept, runtime)
            })?;
            let split_tasks = sets.iter().zip(splits).map(|(set, split)| Task {
                set,
                test: Some(TestSet {
                    split,
                    moments: None,
                    has_rows: true,
                }),
            });
            let full_task = (batch.start == 0).then_some(Task {
                set: full_set,
                test: None,
            });
            let tasks: Vec<Task> = full_task.into_iter().chain(split_tasks).collect();
            results.extend((job.process)(&tasks)?);
        }
        Ok(results)
    }
}
