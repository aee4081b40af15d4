//! A collective with its arguments, and the checks that turn it into a call.

use switchsum_protocol::Rank;
use switchsum_protocol::call::{Call, Collective, DataType, Op, Reduction};
use switchsum_protocol::failure::{ErrorKind, Failure};
use switchsum_protocol::worker::Tensor;

use crate::config::Config;

/// A collective and its arguments, for [`crate::Group::call`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// See [`crate::Group::all_reduce`].
    AllReduce(Reduction),
    /// See [`crate::Group::reduce`]. The number is the root.
    Reduce(Reduction, usize),
    /// See [`crate::Group::reduce_scatter`].
    ReduceScatter(Reduction),
    /// See [`crate::Group::broadcast`]. The number is the root.
    Broadcast(usize),
    /// See [`crate::Group::all_gather`].
    AllGather,
    /// See [`crate::Group::barrier`].
    Barrier,
}

impl Operation {
    /// Which collective this is.
    pub fn collective(self) -> Collective {
        match self {
            Self::AllReduce(_) => Collective::AllReduce,
            Self::Reduce(..) => Collective::Reduce,
            Self::ReduceScatter(_) => Collective::ReduceScatter,
            Self::Broadcast(_) => Collective::Broadcast,
            Self::AllGather => Collective::AllGather,
            Self::Barrier => Collective::Barrier,
        }
    }

    pub(crate) fn describe(
        self,
        data_type: DataType,
        tensor: &mut dyn Tensor,
        &Config { world_size: world, bits, .. }: &Config,
    ) -> Result<Call, Failure> {
        let (input, output) = count_elements(data_type, tensor)?;
        let (rule, holds) = match self {
            Self::Barrier => return Ok(Call::new(Collective::Barrier, DataType::U8, 0)),
            Self::ReduceScatter(_) => {
                ("the input must be world size times the output", input == world * output)
            }
            Self::AllGather => {
                ("the output must be world size times the input", output == world * input)
            }
            _ => ("input and output must be of one length", input == output),
        };
        if !holds {
            return invalid(format!(
                "{rule}, but with {world} ranks the input has {input} elements and the output {output}"
            ));
        }
        let mut call = Call::new(self.collective(), data_type, input);
        if let Self::AllReduce(it) | Self::Reduce(it, _) | Self::ReduceScatter(it) = self {
            if it.op == Op::Avg && !data_type.is_float() {
                return invalid(format!(
                    "avg needs a float type, not {data_type}; use sum, and divide"
                ));
            }
            call = call.reducing(it.with_bits(it.bits.unwrap_or(bits)));
            match tensor.rounding_error() {
                Some(error) if error.len() == input * data_type.size() => error.fill(0),
                Some(error) => {
                    return invalid(format!(
                        "the rounding error must be as long as the input, but has {} elements for {input}",
                        error.len() / data_type.size()
                    ));
                }
                None => {}
            }
        }
        if let Self::Reduce(_, root) | Self::Broadcast(root) = self {
            call.root = Some(checked_rank("the root", root, world)?);
        }
        Ok(call)
    }
}

pub fn invalid<T>(message: String) -> Result<T, Failure> {
    Err(Failure::new(ErrorKind::Argument, message))
}

/// The elements in a tensor's input and in its output.
pub fn count_elements(
    data_type: DataType,
    tensor: &mut dyn Tensor,
) -> Result<(usize, usize), Failure> {
    let (input, output, size) = (tensor.input().len(), tensor.output().len(), data_type.size());
    match [input, output].into_iter().find(|it| !it.is_multiple_of(size)) {
        Some(bytes) => {
            invalid(format!("{bytes} bytes are not a whole number of {data_type} elements"))
        }
        None => Ok((input / size, output / size)),
    }
}

pub fn checked_rank(role: &str, rank: usize, world: usize) -> Result<Rank, Failure> {
    match rank < world {
        true => Ok(Rank(rank as u16)),
        false => invalid(format!("{role} is {rank}, and must be from 0 to {}", world - 1)),
    }
}
