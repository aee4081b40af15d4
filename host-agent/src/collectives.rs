//! The collectives for elements whose type is known at compile time.

use switchsum_protocol::call::{DataType, Reduction};

use crate::element::{Element, Float, InPlace, Pair, WithError};
use crate::error::Result;
use crate::group::{Group, Request};
use crate::handle::Handle;
use crate::operation::Operation;

/// Blocking calls. They run on the calling thread, after any collectives still in the background.
impl Group {
    /// Replaces `data` on every rank with the reduction of all ranks' `data`.
    pub fn all_reduce<T: Element>(
        &mut self,
        data: &mut [T],
        op: impl Into<Reduction>,
    ) -> Result<()> {
        self.call(Operation::AllReduce(op.into()), T::TYPE, &mut InPlace::new(data))
    }

    /// [`Group::all_reduce`] with error feedback: adds `error` to `data` first, and leaves in it what
    /// rounding to fewer [`Bits`](crate::Bits) took this time. Start with zeros, and keep one for each tensor.
    pub fn all_reduce_with_feedback<T: Float>(
        &mut self,
        data: &mut [T],
        error: &mut [T],
        op: impl Into<Reduction>,
    ) -> Result<()> {
        data.iter_mut().zip(&*error).for_each(|(element, error)| *element += *error);
        self.call(Operation::AllReduce(op.into()), T::TYPE, &mut WithError(data, error))
    }

    /// [`Group::all_reduce`] on elements of `data_type`, in native byte order and of any alignment.
    pub fn all_reduce_bytes(
        &mut self,
        data: &mut [u8],
        data_type: DataType,
        op: impl Into<Reduction>,
    ) -> Result<()> {
        self.call(Operation::AllReduce(op.into()), data_type, &mut InPlace::new(data))
    }

    /// Replaces `data` on `root` with the reduction. Other ranks keep theirs.
    pub fn reduce<T: Element>(
        &mut self,
        data: &mut [T],
        op: impl Into<Reduction>,
        root: usize,
    ) -> Result<()> {
        self.call(Operation::Reduce(op.into(), root), T::TYPE, &mut InPlace::new(data))
    }

    /// Cuts the reduction of `input` into equal shares, and gives rank r share r in `output`.
    pub fn reduce_scatter<T: Element>(
        &mut self,
        input: &[T],
        output: &mut [T],
        op: impl Into<Reduction>,
    ) -> Result<()> {
        self.call(Operation::ReduceScatter(op.into()), T::TYPE, &mut Pair::new(input, output))
    }

    /// Replaces `data` on every rank with that of `root`, bit for bit.
    pub fn broadcast<T: Element>(&mut self, data: &mut [T], root: usize) -> Result<()> {
        self.call(Operation::Broadcast(root), T::TYPE, &mut InPlace::new(data))
    }

    /// Fills `output` with every rank's `input` in rank order, bit for bit.
    pub fn all_gather<T: Element>(&mut self, input: &[T], output: &mut [T]) -> Result<()> {
        self.call(Operation::AllGather, T::TYPE, &mut Pair::new(input, output))
    }

    /// Returns once every rank has called it.
    pub fn barrier(&mut self) -> Result<()> {
        self.call(Operation::Barrier, DataType::U8, &mut InPlace::new([0u8; 0]))
    }
}

/// Calls that run on a background thread, in order and overlapping each other. Each takes its
/// buffers, such as `Vec`s, and its [`Handle`] gives them back.
impl Group {
    fn in_place_async<T: Element, B>(&mut self, operation: Operation, data: B) -> Handle<B>
    where
        B: AsMut<[T]> + Send + 'static,
    {
        self.submit(operation, T::TYPE, InPlace::new(data), |it, _| it.0)
    }

    pub(crate) fn pair_async<T: Element, I, O>(
        &mut self,
        request: impl Request,
        input: I,
        output: O,
    ) -> Handle<(I, O)>
    where
        I: AsRef<[T]> + Send + 'static,
        O: AsMut<[T]> + Send + 'static,
    {
        self.submit(request, T::TYPE, Pair::new(input, output), |it, _| (it.0, it.1))
    }

    /// Starts [`Group::all_reduce`].
    pub fn all_reduce_async<T: Element, B>(
        &mut self,
        data: B,
        op: impl Into<Reduction>,
    ) -> Handle<B>
    where
        B: AsMut<[T]> + Send + 'static,
    {
        self.in_place_async(Operation::AllReduce(op.into()), data)
    }

    /// Starts [`Group::reduce`].
    pub fn reduce_async<T: Element, B>(
        &mut self,
        data: B,
        op: impl Into<Reduction>,
        root: usize,
    ) -> Handle<B>
    where
        B: AsMut<[T]> + Send + 'static,
    {
        self.in_place_async(Operation::Reduce(op.into(), root), data)
    }

    /// Starts [`Group::reduce_scatter`]. The handle gives back the input and the output.
    pub fn reduce_scatter_async<T: Element, I, O>(
        &mut self,
        input: I,
        output: O,
        op: impl Into<Reduction>,
    ) -> Handle<(I, O)>
    where
        I: AsRef<[T]> + Send + 'static,
        O: AsMut<[T]> + Send + 'static,
    {
        self.pair_async(Operation::ReduceScatter(op.into()), input, output)
    }

    /// Starts [`Group::broadcast`].
    pub fn broadcast_async<T: Element, B>(&mut self, data: B, root: usize) -> Handle<B>
    where
        B: AsMut<[T]> + Send + 'static,
    {
        self.in_place_async(Operation::Broadcast(root), data)
    }

    /// Starts [`Group::all_gather`]. The handle gives back the input and the output.
    pub fn all_gather_async<T: Element, I, O>(&mut self, input: I, output: O) -> Handle<(I, O)>
    where
        I: AsRef<[T]> + Send + 'static,
        O: AsMut<[T]> + Send + 'static,
    {
        self.pair_async(Operation::AllGather, input, output)
    }

    /// Starts [`Group::barrier`].
    pub fn barrier_async(&mut self) -> Handle<()> {
        self.submit(Operation::Barrier, DataType::U8, InPlace::new([0u8; 0]), |_, _| ())
    }
}
