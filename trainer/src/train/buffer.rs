//! A parameter's values on their way to the other ranks.

use switchsum::Tensor;
use zerocopy::IntoBytes;

/// A gradient or a copy of the weights.
#[derive(Clone, Default)]
pub struct Buffer {
    pub values: Vec<f32>,
    /// What rounding to fewer bits took from the last gradient. Empty if none is carried over.
    pub error: Vec<f32>,
    /// Takes the place of the call's number, which a resumed run would count anew.
    pub seed: u64,
}

impl Buffer {
    /// Adds the last step's rounding error to the values, and makes room for this step's.
    pub fn feed_error_back(&mut self) {
        self.error.resize(self.values.len(), 0.0);
        self.values.iter_mut().zip(&self.error).for_each(|(value, error)| *value += error);
    }
}

impl Tensor for Buffer {
    fn input(&mut self) -> &[u8] {
        self.values.as_bytes()
    }

    fn output(&mut self) -> &mut [u8] {
        self.values.as_mut_bytes()
    }

    fn rounding_error(&mut self) -> Option<&mut [u8]> {
        Some(self.error.as_mut_bytes()).filter(|it| !it.is_empty())
    }

    fn rounding_seed(&self) -> Option<u64> {
        Some(self.seed)
    }
}
