//! One rank of a training run.

mod buffer;
pub mod device;
mod exchange;
mod optimizer;
mod prepare;
mod sample;
mod schedule;
mod settings;
mod step;

use std::fs::File;
use std::time::{Duration, Instant};

use serde::Serialize;
use switchsum::{Bits, Group};

use crate::checkpoint::{self, Checkpoint, State};
use crate::error::{Error, Result, some_of};
use crate::language::Model;
use crate::random::{Purpose, Random};
use crate::score::{Score, Tally};
use device::{Device, Load, Step};
use optimizer::Update;
use prepare::Prepared;
pub use sample::Sample;
pub(crate) use settings::Settings;
pub use settings::{Existing, Optimizer, Options};
use step::{AVERAGE_OF_STATE, Average, Stepper};

/// The least time between checkpoints. On a small table, writing one takes longer than an epoch.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);

/// How one epoch went, over all ranks.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Epoch {
    /// Its number, from 1.
    pub epoch: u64,
    /// The mean loss of the training rows as each was met, if the model has a loss.
    pub loss: Option<f64>,
    /// The score on the held-out rows, if there are any.
    pub held_out: Option<Score>,
    /// The time that its steps took on this rank.
    pub seconds: f64,
    /// On a device, the clock cycles that its steps took on the rank that took most.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cycles: Option<u64>,
}

/// What a run tells its caller as it goes. Every rank hears the same, but for notes and times.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// Something that the user should hear of.
    Note(&'a str),
    /// Training starts.
    Started {
        /// Epochs that a checkpoint has already done.
        done: u64,
        /// Epochs in the whole run.
        epochs: u64,
        /// Steps in an epoch.
        steps: u64,
    },
    /// A step is done.
    Step,
    /// An epoch is done, and its checkpoint written if one was due.
    Epoch(&'a Epoch),
}

/// Trains `model` with the other ranks of `group`. A failure on one rank fails them all.
pub fn train(
    model: Model,
    options: &Options,
    group: &mut Group,
    observe: &mut dyn FnMut(Event),
) -> Result<()> {
    train_on(None, model, options, group, observe)
}

/// As [`train`], with the gradients from `device`, or with none from the CPU.
pub fn train_on(
    device: Option<&mut (dyn Device + 'static)>,
    model: Model,
    options: &Options,
    group: &mut Group,
    observe: &mut dyn FnMut(Event),
) -> Result<()> {
    let outcome = attempt(device, model, options, group, observe);
    if let Err(error) = &outcome
        && !matches!(error, Error::Group(_))
    {
        group.abort(&error.to_string());
    }
    outcome
}

fn attempt(
    device: Option<&mut (dyn Device + 'static)>,
    model: Model,
    options: &Options,
    group: &mut Group,
    observe: &mut dyn FnMut(Event),
) -> Result<()> {
    let found =
        if group.rank() == 0 { existing_checkpoint(options, observe)? } else { Found::Nothing };
    let (resumed, replaced) = match found {
        Found::Nothing => (Vec::new(), None),
        Found::ToResume(bytes) => (bytes, None),
        Found::ToReplace(file) => (Vec::new(), Some(file)),
    };
    let (prepared, state) = begin(model, options, resumed, device.is_some(), group, observe)?;
    let outcome = Run { prepared: &prepared, state, options, device, group }.epochs(observe);
    if let (Err(Error::Diverged { .. }), Some(file)) = (&outcome, replaced) {
        checkpoint::restore(&options.weights, file)?;
    }
    outcome
}

/// What is where the checkpoint goes.
enum Found {
    Nothing,
    ToResume(Vec<u8>),
    /// A finished run's checkpoint. It comes back if this run diverges.
    ToReplace(File),
}

/// Fails if starting would lose someone's work.
fn existing_checkpoint(options: &Options, observe: &mut dyn FnMut(Event)) -> Result<Found> {
    let path = &options.weights;
    checkpoint::check_writable(path)?;
    let present = path.metadata().is_ok_and(|metadata| metadata.len() > 0);
    match options.existing {
        Existing::Resume if present => return checkpoint::read(path).map(Found::ToResume),
        Existing::Resume => observe(Event::Note(&format!(
            "no checkpoint at {} yet; starting afresh",
            path.display()
        ))),
        Existing::ReplaceFinished if present => {
            let bytes = checkpoint::read(path)?;
            let foreign = |_| {
                Error::file(
                    path,
                    "it exists and is not a checkpoint; choose other --weights, or give --overwrite",
                )
            };
            let header = Checkpoint::parse(path, &bytes).map_err(foreign)?.header;
            if let Some(stopped) = header.unfinished() {
                let advice = "give --resume to go on, or --overwrite to start again";
                return Err(Error::file(path, format!("{stopped}; {advice}")));
            }
            return File::open(path)
                .map(Found::ToReplace)
                .map_err(|error| Error::file(path, error));
        }
        _ => {}
    }
    Ok(Found::Nothing)
}

fn begin(
    mut model: Model,
    options: &Options,
    resumed: Vec<u8>,
    on_device: bool,
    group: &mut Group,
    observe: &mut dyn FnMut(Event),
) -> Result<(Prepared, State)> {
    let path = &options.weights;
    let bytes = exchange::broadcast(group, resumed)?;
    let saved = (!bytes.is_empty()).then(|| Checkpoint::parse(path, &bytes)).transpose()?;
    if let Some(saved) = &saved {
        model.adopt(&saved.header.constants).iter().for_each(|note| observe(Event::Note(note)));
    }
    options.constants.iter().try_for_each(|(name, value)| model.set(name, *value))?;
    let settings = Settings::resolve(options, saved.as_ref().map(|saved| &saved.header.settings))?;
    let mut prepared = prepare::prepare(&model, options, settings, on_device, group)?;
    prepared
        .notes
        .iter()
        .chain([&describe(&prepared, group.world_size())])
        .for_each(|note| observe(Event::Note(note)));
    // The checkpoint's bytes are let go once the state is read from them.
    prepared.check_memory(bytes.len(), group.info().bits)?;
    let Prepared { graph, header, .. } = &mut prepared;
    let state = match saved {
        None => optimizer::first_state(graph, &header.settings),
        Some(saved) if saved.header.data != header.data => {
            return Err(Error::file(
                path,
                "it was trained on other data; --resume needs the same rows in the same order",
            ));
        }
        Some(saved) => {
            header.epoch = saved.header.epoch;
            observe(Event::Note(&format!("resuming after epoch {}", header.epoch)));
            let layers = header.settings.optimizer.layers();
            saved.state((&model, graph), layers, |note| observe(Event::Note(&note)))?
        }
    };
    Ok((prepared, state))
}

/// What was made of the data, so that a wrong guess shows at once.
fn describe(prepared: &Prepared, ranks: usize) -> String {
    let Prepared { header, rows, schedule, .. } = prepared;
    let (encoding, output) = (&header.encoding, header.encoding.output());
    let inputs = encoding.fields.iter().map(|field| field.columns.len()).sum::<usize>()
        - output.columns.len();
    let target = some_of(output.columns.iter().map(|&column| encoding.table.describe(column)));
    let labels =
        output.coding.labels().map_or(String::new(), |labels| format!(": {}", labels.describe()));
    let weights = prepared.weights();
    let (batch, plural) = (schedule.batch, if ranks == 1 { "" } else { "s" });
    format!(
        "training {weights} weights on {rows} rows of {inputs} inputs, {batch} a step, on {ranks} rank{plural}\n\
         the target is {target}{labels}"
    )
}

struct Run<'a> {
    prepared: &'a Prepared,
    state: State,
    options: &'a Options,
    device: Option<&'a mut (dyn Device + 'static)>,
    group: &'a mut Group,
}

impl Run<'_> {
    fn epochs(&mut self, observe: &mut dyn FnMut(Event)) -> Result<()> {
        let Prepared { graph, schedule, header, .. } = self.prepared;
        let (mut header, mut stepper) =
            (header.clone(), Stepper::new(graph, schedule.most_rows())?);
        let epochs = header.settings.epochs.unwrap_or(0);
        if header.epoch > epochs {
            return Err(Error::Settings(format!(
                "--epochs {epochs} is less than the {} that the checkpoint has done",
                header.epoch
            )));
        }
        if self.group.info().bits != Bits::Full && (self.is_local() || self.device.is_some()) {
            observe(Event::Note(
                "--bits changes nothing: it rounds only the gradients from the CPU, and none are sent",
            ));
        }
        self.start_device(observe)?;
        observe(Event::Started { done: header.epoch, epochs, steps: schedule.steps as u64 });
        let mut written: Option<Instant> = None;
        while header.epoch < epochs {
            let epoch = self.epoch(&mut stepper, header.epoch, observe)?;
            header.epoch += 1;
            let due = header.epoch == epochs
                || written.is_none_or(|written| written.elapsed() >= CHECKPOINT_INTERVAL);
            if due && self.group.rank() == 0 {
                checkpoint::write(&self.options.weights, &header, graph, &self.state)?;
                written = Some(Instant::now());
            }
            observe(Event::Epoch(&epoch));
        }
        // No rank reports success before the last checkpoint is safe.
        Ok(self.group.barrier()?)
    }

    /// Whether ranks step by their own rows, and average their weights.
    fn is_local(&self) -> bool {
        self.group.world_size() > 1 && self.prepared.header.settings.local_steps > 1
    }

    fn start_device(&mut self, observe: &mut dyn FnMut(Event)) -> Result<()> {
        let summing_ranks = if self.is_local() { 1 } else { self.group.world_size() };
        let Some(device) = &mut self.device else { return Ok(()) };
        let rows = exchange::most(self.group, self.prepared.schedule.most_rows() as u64)? as usize;
        let load = Load { rows, summed_rows: rows * summing_ranks };
        device.start(&self.prepared.graph, load, &mut |note| observe(Event::Note(note)))
    }

    /// Trains epoch `done`, counting from 0.
    fn epoch(
        &mut self,
        stepper: &mut Stepper,
        done: u64,
        observe: &mut dyn FnMut(Event),
    ) -> Result<Epoch> {
        let Prepared { graph, header, schedule, shard, held_out, rows, .. } = self.prepared;
        let (settings, ranks, steps) =
            (&header.settings, self.group.world_size(), schedule.steps as u64);
        let (local, mut cycles) = (self.is_local(), 0);
        // Every row weighs the same, also in a step that is short of rows.
        let share = schedule.batch as f64 / if local { ranks as f64 } else { 1.0 };
        let diverged = |what: String, step: u64| Error::Diverged { what, epoch: done + 1, step };
        let (started, mut batch, mut loss) = (Instant::now(), Vec::new(), 0.0);
        stepper.start_epoch(&mut Random::new(Purpose::Round, &[settings.seed, done]));
        for (step, chosen) in (1..).zip(schedule.epoch(settings.seed, done)) {
            let average = match local {
                false if ranks > 1 => Average::Gradients,
                true if step % settings.local_steps == 0 || step == steps => Average::Weights,
                _ => Average::Nothing,
            };
            shard.gather(chosen.iter().copied(), &mut batch);
            let update = Update::new(settings, done * steps + step - 1, share);
            let (rows, state) = (chosen.len(), &mut self.state);
            let sum = if let Some(device) = &mut self.device {
                let step =
                    Step { graph, epoch: done + 1, step, rows, fields: &batch, weights: &state[0] };
                let group = (average == Average::Gradients).then_some(&mut *self.group);
                let gradients =
                    device.gradients(step, group, &mut |note| observe(Event::Note(note)))?;
                gradients.apply(state, &update, average, self.group)?;
                cycles += gradients.cycles;
                gradients.loss
            } else {
                stepper.step((rows, &batch), state, &update, average, self.group)?
            };
            if !sum.is_finite() {
                return Err(diverged(format!("the loss became {sum}"), step));
            }
            loss += f64::from(sum);
            observe(Event::Step);
        }
        if local {
            // With the moments averaged too, rank 0's checkpoint is every rank's state.
            self.state[1..]
                .iter_mut()
                .flatten()
                .try_for_each(|moments| self.group.all_reduce(moments, AVERAGE_OF_STATE))?;
        }
        let seconds = started.elapsed().as_secs_f64();
        for (layer, tensors) in self.state.iter().enumerate() {
            let faulty = |(values, param): (&Vec<f32>, _)| {
                Some((*values.iter().find(|it| !it.is_finite())?, param))
            };
            if let Some((value, param)) = tensors.iter().zip(&graph.params).find_map(faulty) {
                let what = if layer == 0 { "the param" } else { "the gradient of" };
                return Err(diverged(format!("{what} {} had become {value}", param.name), steps));
            }
        }
        let coding = &header.encoding.output().coding;
        let tally = Tally::of(graph, &self.state[0], held_out, coding)?;
        if let Some(value) = tally.sums().find(|sum| !sum.is_finite()) {
            return Err(diverged(format!("the held-out loss or error became {value}"), steps));
        }
        let all = exchange::gather(self.group, (loss, tally))?.into_iter();
        let (loss, tally) = all
            .reduce(|ours, theirs| (ours.0 + theirs.0, ours.1.merge(theirs.1)))
            .expect("a job has a rank");
        Ok(Epoch {
            epoch: done + 1,
            loss: graph.loss.map(|_| loss / *rows as f64),
            held_out: tally.score(graph, coding),
            seconds,
            cycles: self
                .device
                .is_some()
                .then(|| exchange::most(self.group, cycles))
                .transpose()?,
        })
    }
}
