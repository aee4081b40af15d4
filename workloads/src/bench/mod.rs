//! One rank of a benchmark of collectives in the manner of nccl-tests. `docs/bench.md` gives the method.

mod collective;
mod comparison;
mod data;
mod method;
mod pattern;
mod plan;
mod row;
mod run;
mod zeros;

use std::sync::Arc;

use switchsum::{Algorithm, Config, Group};

pub use collective::Collective;
pub use comparison::{Comparison, comparisons};
use data::Data;
pub use method::{Average, Blocking, Method};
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
        if !(0.0..=1.0).contains(&method.zeros) {
            let problem =
                format!("--zeros is {}; give a share from 0 to 1, as in 0.9", method.zeros);
            return Err(Error::Request(problem));
        }
        let deadline = Arc::new(Deadline::new(method.timeout));
        let mut groups = Vec::new();
        for index in 0..algorithms.len().max(1) {
            let mut config = config.clone();
            algorithms.get(index).map_or(Ok(()), |name| config.set_algorithm(name))?;
            if index > 0 {
                config.job = format!("{}-{}", config.job, algorithms[index].to_ascii_lowercase());
            }
            if method.timeout.is_some() {
                let (deadline, theirs) = (deadline.clone(), config.interrupt.take());
                let hook = move || deadline.has_passed() || theirs.as_ref().is_some_and(|it| it());
                config.interrupt = Some(Arc::new(hook));
            }
            groups.push(Group::join(config)?);
        }
        let mut bench = Self { groups, plan: plan.clone(), method, deadline };
        bench.check_room(plan.max_bytes)?;
        Ok(bench)
    }

    /// Fails on every rank if one lacks the memory for any of `cases`. The greatest size comes last,
    /// and should not fail only after all the others have run.
    pub fn check_memory(&mut self, cases: &[Case]) -> Result<(), Error> {
        let rank = self.groups[0].rank();
        self.check_room(cases.iter().map(|case| case.memory(rank)).max().unwrap_or(0))
    }

    fn check_room(&mut self, call_bytes: usize) -> Result<(), Error> {
        let fits = memory::check(call_bytes.saturating_mul(self.method.agg_iters));
        or_abort(&mut self.groups[0], fits.map_err(run::too_large))
    }

    /// The groups, in the order of their algorithms.
    pub fn groups(&self) -> &[Group] {
        &self.groups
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
        let bits = case.reduction.bits.unwrap_or(self.groups[0].info().bits);
        let case = Case { reduction: case.reduction.with_bits(bits), ..case };
        let data = Data::new(case, rank, world, self.method.zeros);
        let (Plan { iters, warmup_iters, .. }, method) = (&self.plan, self.method);
        let calls = run::batch_calls(case, rank, *iters.max(warmup_iters), method.agg_iters);
        let calls = or_abort(&mut self.groups[0], calls)?;
        let mut tensors: Vec<_> = (0..calls).map(|_| data.buffers()).collect();
        let mut rows = Vec::new();
        for group in &mut self.groups {
            let mut run = Run {
                group,
                case,
                method,
                deadline: &self.deadline,
                data: &data,
                tensors: &mut tensors,
                calls: 0,
                wrong: 0,
            };
            run.time(*warmup_iters, &mut progress)?;
            let timed = run.time(*iters, &mut progress)?;
            rows.push(run.into_row(timed, *warmup_iters)?);
        }
        Ok(rows)
    }
}
