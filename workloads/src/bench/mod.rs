//! One rank of an all-reduce benchmark in the manner of nccl-tests. `docs/bench.md` gives the method.

mod comparison;
mod method;
mod pattern;
mod plan;
mod row;
mod run;

use std::sync::Arc;

use switchsum::{Algorithm, Config, Group};

pub use comparison::{Comparison, comparisons};
pub use method::{Average, Blocking, Method};
use pattern::Pattern;
pub use plan::{Case, Plan, Step, parse_size};
pub use row::{Row, Settings};
use run::{Deadline, Run};

use crate::together::or_abort;
use crate::{Error, memory};

/// The former name of [`Comparison`].
#[deprecated = "renamed to Comparison"]
pub type Verdict = Comparison;

/// The former name of [`comparisons`].
#[deprecated = "renamed to comparisons"]
pub fn verdicts(cases: &[Vec<Row>]) -> Vec<Comparison> {
    comparisons(cases)
}

/// One rank's groups, one for each algorithm.
pub struct Bench {
    groups: Vec<Group>,
    /// For each group, whether it asked for `direct`.
    direct: Vec<bool>,
    plan: Plan,
    method: Method,
    deadline: Arc<Deadline>,
}

impl Bench {
    /// Joins a job for each of `algorithms`, or the one that `config` describes if there are none.
    pub fn join(config: &Config, algorithms: &[Algorithm], plan: &Plan) -> Result<Self, Error> {
        let names: Vec<_> = algorithms.iter().map(Algorithm::to_string).collect();
        Self::join_with(config, &names, plan, Method::default())
    }

    /// As [`join`](Self::join), with algorithms by their names, which include `direct`.
    pub fn join_with(
        config: &Config,
        algorithms: &[String],
        plan: &Plan,
        method: Method,
    ) -> Result<Self, Error> {
        plan.check_calls(method.agg_iters)?;
        let deadline = Arc::new(Deadline::new(method.timeout));
        let (mut groups, mut direct) = (Vec::new(), Vec::new());
        for index in 0..algorithms.len().max(1) {
            let mut config = config.clone();
            algorithms.get(index).map_or(Ok(()), |name| config.set_algorithm(name))?;
            if index > 0 {
                config.job =
                    format!("{}-{}", config.job, row::name(config.algorithm, config.direct));
            }
            if method.timeout.is_some() {
                let (deadline, theirs) = (deadline.clone(), config.interrupt.take());
                let hook = move || deadline.has_passed() || theirs.as_ref().is_some_and(|it| it());
                config.interrupt = Some(Arc::new(hook));
            }
            direct.push(config.direct);
            groups.push(Group::join(config)?);
        }
        // The greatest size comes last, and should not fail only after all the others have run.
        let fits = memory::check(plan.max_bytes.saturating_mul(method.agg_iters));
        or_abort(&mut groups[0], fits.map_err(run::too_large))?;
        Ok(Self { groups, direct, plan: plan.clone(), method, deadline })
    }

    /// The groups, in the order of their algorithms.
    pub fn groups(&self) -> &[Group] {
        &self.groups
    }

    /// What does each group's work: `switch`, `direct` or `ring`.
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.groups
            .iter()
            .zip(&self.direct)
            .map(|(it, direct)| row::name(it.info().algorithm, *direct))
    }

    /// Fails the benchmark on every rank.
    pub fn abort(&mut self, reason: &str) {
        self.groups.iter_mut().for_each(|group| group.abort(reason));
    }

    /// Measures a case of the plan under each algorithm in turn. `progress` hears how many more calls
    /// are done, and only while no rank is being timed.
    pub fn measure(
        &mut self,
        case: Case,
        mut progress: impl FnMut(usize),
    ) -> Result<Vec<Row>, Error> {
        let (rank, world) = (self.groups[0].rank(), self.groups[0].world_size());
        let pattern = Pattern::new(case.data_type, case.reduction.op, rank, world);
        let (Plan { iters, warmup_iters, .. }, method) = (&self.plan, self.method);
        let tensors = run::tensors(case, *iters.max(warmup_iters), method.agg_iters);
        let mut tensors = or_abort(&mut self.groups[0], tensors)?;
        let mut rows = Vec::new();
        for (group, &direct) in self.groups.iter_mut().zip(&self.direct) {
            let mut run = Run {
                group,
                case,
                method,
                deadline: &self.deadline,
                pattern: &pattern,
                tensors: &mut tensors,
                calls: 0,
                wrong: 0,
            };
            run.time(*warmup_iters, &mut progress)?;
            let timed = run.time(*iters, &mut progress)?;
            rows.push(run.into_row(timed, *warmup_iters, direct)?);
        }
        Ok(rows)
    }
}
