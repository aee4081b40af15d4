//! The element types, and typed buffers seen as [`Tensor`]s.

use std::marker::PhantomData;
use std::ops::Add;

use half::{bf16, f16};
use switchsum_protocol::call::DataType;
use switchsum_protocol::worker::Tensor;
use zerocopy::{Immutable, IntoBytes};

mod sealed {
    pub trait Bytes: Sized {
        fn bytes_mut(elements: &mut [Self]) -> &mut [u8];
    }
}

/// A type that collectives work on.
pub trait Element: sealed::Bytes + IntoBytes + Immutable + Copy + Send + Sync + 'static {
    /// Its name at run time.
    const TYPE: DataType;
}

macro_rules! elements {
    ($($element:ty = $name:ident),*) => {$(
        impl Element for $element {
            const TYPE: DataType = DataType::$name;
        }

        impl sealed::Bytes for $element {
            fn bytes_mut(elements: &mut [Self]) -> &mut [u8] {
                elements.as_mut_bytes()
            }
        }
    )*};
}

elements!(
    f32 = F32,
    f16 = F16,
    bf16 = Bf16,
    f64 = F64,
    i8 = I8,
    u8 = U8,
    i16 = I16,
    i32 = I32,
    i64 = I64
);

impl Element for bool {
    const TYPE: DataType = DataType::Bool;
}

impl sealed::Bytes for bool {
    #[allow(unsafe_code)]
    fn bytes_mut(elements: &mut [Self]) -> &mut [u8] {
        // SAFETY: `bool` has the layout of `u8`. The bytes go only to the worker, which leaves
        // nothing but 0 and 1 in a tensor of `DataType::Bool`, whatever a packet holds.
        unsafe { std::slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), elements.len()) }
    }
}

/// Adds `terms` to `sums` in floating point, element by element. Other types are left alone.
pub fn add_floats(data_type: DataType, sums: &mut [u8], terms: &[u8]) {
    match data_type {
        DataType::F32 => add(sums, terms, f32::from_ne_bytes, f32::to_ne_bytes),
        DataType::F16 => add(sums, terms, f16::from_ne_bytes, f16::to_ne_bytes),
        DataType::Bf16 => add(sums, terms, bf16::from_ne_bytes, bf16::to_ne_bytes),
        DataType::F64 => add(sums, terms, f64::from_ne_bytes, f64::to_ne_bytes),
        _ => {}
    }
}

/// Adds elements of any alignment.
fn add<T: Add<Output = T>, const WIDTH: usize>(
    sums: &mut [u8],
    terms: &[u8],
    read: impl Fn([u8; WIDTH]) -> T,
    write: impl Fn(T) -> [u8; WIDTH],
) {
    for (sum, term) in sums.as_chunks_mut().0.iter_mut().zip(terms.as_chunks().0) {
        *sum = write(read(*sum) + read(*term));
    }
}

/// One buffer that is both input and output.
pub(crate) struct InPlace<B, T>(pub B, PhantomData<T>);

impl<B, T> InPlace<B, T> {
    pub fn new(buffer: B) -> Self {
        Self(buffer, PhantomData)
    }
}

impl<T: Element, B: AsMut<[T]>> Tensor for InPlace<B, T> {
    fn input(&mut self) -> &[u8] {
        self.output()
    }

    fn output(&mut self) -> &mut [u8] {
        T::bytes_mut(self.0.as_mut())
    }
}

/// A float type whose sums can travel in fewer [`Bits`](crate::Bits).
pub trait Float: Element + std::ops::AddAssign {}

impl Float for f32 {}
impl Float for f16 {}
impl Float for bf16 {}

/// One buffer that is both input and output, and one for its rounding error.
pub(crate) struct WithError<'a, T>(pub &'a mut [T], pub &'a mut [T]);

impl<T: Element> Tensor for WithError<'_, T> {
    fn input(&mut self) -> &[u8] {
        self.output()
    }

    fn output(&mut self) -> &mut [u8] {
        T::bytes_mut(self.0)
    }

    fn rounding_error(&mut self) -> Option<&mut [u8]> {
        Some(T::bytes_mut(self.1))
    }
}

/// An input and a separate output.
pub(crate) struct Pair<I, O, T>(pub I, pub O, PhantomData<T>);

impl<I, O, T> Pair<I, O, T> {
    pub fn new(input: I, output: O) -> Self {
        Self(input, output, PhantomData)
    }
}

impl<T: Element, I: AsRef<[T]>, O: AsMut<[T]>> Tensor for Pair<I, O, T> {
    fn input(&mut self) -> &[u8] {
        self.0.as_ref().as_bytes()
    }

    fn output(&mut self) -> &mut [u8] {
        T::bytes_mut(self.1.as_mut())
    }
}
