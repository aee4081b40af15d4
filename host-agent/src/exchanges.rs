//! Messages, all-to-all, gather and scatter, for elements whose type is known at compile time.

use crate::element::{Element, Pair};
use crate::error::Result;
use crate::group::Group;
use crate::handle::Handle;
use crate::transfer::Transfer;

fn all_to_all(counts: Option<(&[usize], &[usize])>) -> Transfer {
    let (send_counts, recv_counts) =
        counts.map(|(sends, receives)| (sends.into(), receives.into())).unzip();
    Transfer::AllToAll { send_counts, recv_counts }
}

/// Blocking calls. They keep every bit, and go from rank to rank whatever the algorithm.
impl Group {
    fn exchange<T: Element>(
        &mut self,
        transfer: Transfer,
        input: &[T],
        output: &mut [T],
    ) -> Result<()> {
        self.transfer(transfer, T::TYPE, &mut Pair::new(input, output)).map(drop)
    }

    /// Sends `data` to the rank `to`, whose [`Group::recv`] must have the same tag, type and length.
    /// It may wait for that `recv`, so two ranks must not both send first.
    pub fn send<T: Element>(&mut self, data: &[T], to: usize, tag: u64) -> Result<()> {
        self.exchange(Transfer::Send { to, tag }, data, &mut [])
    }

    /// Fills `data` with the next message that has `tag`, from the rank `from` or with `None` from
    /// any. Returns the sender.
    pub fn recv<T: Element>(
        &mut self,
        data: &mut [T],
        from: impl Into<Option<usize>>,
        tag: u64,
    ) -> Result<usize> {
        let transfer = Transfer::Recv { from: from.into(), tag };
        self.transfer(transfer, T::TYPE, &mut Pair::new([], data)).map(Option::unwrap_or_default)
    }

    /// Cuts `input` into equal parts, and sends part r to rank r. Part r of `output` comes from it.
    pub fn all_to_all<T: Element>(&mut self, input: &[T], output: &mut [T]) -> Result<()> {
        self.exchange(all_to_all(None), input, output)
    }

    /// [`Group::all_to_all`] with parts of the given lengths.
    pub fn all_to_all_v<T: Element>(
        &mut self,
        input: &[T],
        send_counts: &[usize],
        output: &mut [T],
        recv_counts: &[usize],
    ) -> Result<()> {
        self.exchange(all_to_all(Some((send_counts, recv_counts))), input, output)
    }

    /// Fills the root's `output` with every rank's `input` in rank order. Others' may be empty.
    pub fn gather<T: Element>(&mut self, input: &[T], output: &mut [T], root: usize) -> Result<()> {
        self.exchange(Transfer::Gather { root, counts: None }, input, output)
    }

    /// [`Group::gather`] of inputs whose lengths the root gives.
    pub fn gather_v<T: Element>(
        &mut self,
        input: &[T],
        output: &mut [T],
        counts: &[usize],
        root: usize,
    ) -> Result<()> {
        self.exchange(Transfer::Gather { root, counts: Some(counts.into()) }, input, output)
    }

    /// Cuts the root's `input` into equal parts, and gives rank r part r. Others' may be empty.
    pub fn scatter<T: Element>(
        &mut self,
        input: &[T],
        output: &mut [T],
        root: usize,
    ) -> Result<()> {
        self.exchange(Transfer::Scatter { root, counts: None }, input, output)
    }

    /// [`Group::scatter`] of parts whose lengths the root gives.
    pub fn scatter_v<T: Element>(
        &mut self,
        input: &[T],
        counts: &[usize],
        output: &mut [T],
        root: usize,
    ) -> Result<()> {
        self.exchange(Transfer::Scatter { root, counts: Some(counts.into()) }, input, output)
    }
}

/// The same calls in the background. Each [`Handle`] gives the buffers back.
impl Group {
    /// Starts [`Group::send`].
    pub fn send_async<T: Element, B>(&mut self, data: B, to: usize, tag: u64) -> Handle<B>
    where
        B: AsRef<[T]> + Send + 'static,
    {
        self.submit(Transfer::Send { to, tag }, T::TYPE, Pair::new(data, []), |it, _| it.0)
    }

    /// Starts [`Group::recv`]. The handle also gives the sender.
    pub fn recv_async<T: Element, B>(
        &mut self,
        data: B,
        from: impl Into<Option<usize>>,
        tag: u64,
    ) -> Handle<(B, usize)>
    where
        B: AsMut<[T]> + Send + 'static,
    {
        let transfer = Transfer::Recv { from: from.into(), tag };
        self.submit(transfer, T::TYPE, Pair::new([], data), |it, sender| {
            (it.1, sender.unwrap_or_default())
        })
    }

    /// Starts [`Group::all_to_all`].
    pub fn all_to_all_async<T: Element, I, O>(&mut self, input: I, output: O) -> Handle<(I, O)>
    where
        I: AsRef<[T]> + Send + 'static,
        O: AsMut<[T]> + Send + 'static,
    {
        self.pair_async(all_to_all(None), input, output)
    }

    /// Starts [`Group::all_to_all_v`].
    pub fn all_to_all_v_async<T: Element, I, O>(
        &mut self,
        input: I,
        send_counts: &[usize],
        output: O,
        recv_counts: &[usize],
    ) -> Handle<(I, O)>
    where
        I: AsRef<[T]> + Send + 'static,
        O: AsMut<[T]> + Send + 'static,
    {
        self.pair_async(all_to_all(Some((send_counts, recv_counts))), input, output)
    }

    /// Starts [`Group::gather`].
    pub fn gather_async<T: Element, I, O>(
        &mut self,
        input: I,
        output: O,
        root: usize,
    ) -> Handle<(I, O)>
    where
        I: AsRef<[T]> + Send + 'static,
        O: AsMut<[T]> + Send + 'static,
    {
        self.pair_async(Transfer::Gather { root, counts: None }, input, output)
    }

    /// Starts [`Group::gather_v`].
    pub fn gather_v_async<T: Element, I, O>(
        &mut self,
        input: I,
        output: O,
        counts: &[usize],
        root: usize,
    ) -> Handle<(I, O)>
    where
        I: AsRef<[T]> + Send + 'static,
        O: AsMut<[T]> + Send + 'static,
    {
        self.pair_async(Transfer::Gather { root, counts: Some(counts.into()) }, input, output)
    }

    /// Starts [`Group::scatter`].
    pub fn scatter_async<T: Element, I, O>(
        &mut self,
        input: I,
        output: O,
        root: usize,
    ) -> Handle<(I, O)>
    where
        I: AsRef<[T]> + Send + 'static,
        O: AsMut<[T]> + Send + 'static,
    {
        self.pair_async(Transfer::Scatter { root, counts: None }, input, output)
    }

    /// Starts [`Group::scatter_v`].
    pub fn scatter_v_async<T: Element, I, O>(
        &mut self,
        input: I,
        counts: &[usize],
        output: O,
        root: usize,
    ) -> Handle<(I, O)>
    where
        I: AsRef<[T]> + Send + 'static,
        O: AsMut<[T]> + Send + 'static,
    {
        self.pair_async(Transfer::Scatter { root, counts: Some(counts.into()) }, input, output)
    }
}
