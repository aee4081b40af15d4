//! The calls that a group has been given and has not finished, and the order in which they start.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use switchsum_protocol::Session;
use switchsum_protocol::failure::Failure;
use switchsum_protocol::work::Work;
use switchsum_protocol::worker::{Tensor, Tensors};

use crate::error::Result;

/// How a call ended: with the other end of a message, if it is one.
pub type Outcome = Result<Option<usize>>;

/// A tensor on loan to the background thread.
pub trait Loan: Send {
    fn tensor(&mut self) -> &mut dyn Tensor;
    fn give_back(self: Box<Self>, outcome: Outcome);
}

/// What a call is, in an error: its name, and a collective's number.
#[derive(Clone, Copy)]
pub struct Label(pub &'static str, pub Option<u64>);

/// A call, apart from its tensor.
pub struct Task {
    pub label: Label,
    /// Taken when it starts.
    work: Option<Result<Work, Failure>>,
    /// The addresses that it reads and writes.
    input: Range<usize>,
    output: Range<usize>,
}

impl Task {
    /// `tensor` must stay where it is from now on.
    pub fn new(label: Label, work: Result<Work, Failure>, tensor: &mut dyn Tensor) -> Self {
        let span = |bytes: &[u8]| bytes.as_ptr().addr()..bytes.as_ptr().addr() + bytes.len();
        Self { label, work: Some(work), input: span(tensor.input()), output: span(tensor.output()) }
    }

    /// Whether this must not start before `earlier` has ended.
    fn follows(&self, earlier: &Self) -> bool {
        let meet = |a: &Range<usize>, b: &Range<usize>| a.start.max(b.start) < a.end.min(b.end);
        // An invalid call breaks the group, so it lets the collectives before it finish.
        (matches!(self.work, Some(Err(_))) && earlier.label.1.is_some())
            || meet(&self.input, &earlier.output)
            || meet(&self.output, &earlier.input)
            || meet(&self.output, &earlier.output)
    }

    pub fn start(&mut self, session: &mut Session, now: Duration) -> Result<u64, Failure> {
        session.check_running()?;
        let work = self.work.take().expect("a task starts once");
        let work = work.inspect_err(|failure| session.fail(now, failure.clone()))?;
        session.start(now, work)
    }
}

pub struct Lent {
    pub task: Task,
    pub loan: Box<dyn Loan>,
}

/// The calls in the background.
#[derive(Default)]
pub struct Backlog {
    pub waiting: VecDeque<Lent>,
    /// By ticket.
    pub started: BTreeMap<u64, Lent>,
    /// The started call that the next one is known to wait for.
    blocker: Option<u64>,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.started.is_empty()
    }

    /// The last started call that `task` must follow. Calls that share memory behave as if run one
    /// after the other.
    fn blocker_of(&self, task: &Task) -> Option<u64> {
        let known = self.blocker.filter(|it| self.started.contains_key(it));
        known
            .or_else(|| self.started.iter().rfind(|(_, it)| task.follows(&it.task)).map(|it| *it.0))
    }

    /// Takes the next waiting call, if it may start.
    pub fn next(&mut self) -> Option<Lent> {
        self.blocker = self.blocker_of(&self.waiting.front()?.task);
        self.blocker.is_none().then(|| self.waiting.pop_front()).flatten()
    }

    /// Whether the next waiting call waits for a started one.
    pub fn is_blocked(&self) -> bool {
        self.waiting.front().is_some_and(|it| self.blocker_of(&it.task).is_some())
    }

    /// Whether a blocking call may start.
    pub fn admits(&mut self, task: &Task) -> bool {
        if self.waiting.is_empty() {
            self.blocker = self.blocker_of(task);
        }
        self.waiting.is_empty() && self.blocker.is_none()
    }
}

/// The tensors of the background's calls, and that of a blocking one.
pub struct AllTensors<'a, 'b> {
    pub backlog: &'a mut Backlog,
    pub blocking: Option<(u64, &'a mut (dyn Tensor + 'b))>,
}

impl Tensors for AllTensors<'_, '_> {
    fn get(&mut self, ticket: u64) -> &mut dyn Tensor {
        match &mut self.blocking {
            Some((own, tensor)) if *own == ticket => *tensor,
            _ => {
                self.backlog.started.get_mut(&ticket).expect("the call is unfinished").loan.tensor()
            }
        }
    }
}
