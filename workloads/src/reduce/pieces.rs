//! How a tensor is cut into calls. Every piece but the last is a whole number of blocks of any type,
//! so the bits are those of one call.

use std::ops::Range;

use crate::file::Tensor;

/// A float sum of at most this many elements is `precise`, which would change a last piece's bits.
const PRECISE_ELEMENTS: usize = 1024;

#[derive(Clone, Copy)]
pub(super) enum Cutting {
    /// Pieces of 1 MiB, so that little is in memory and progress shows on a slow link too.
    Short,
    /// Pieces of 64 MiB, as switchsum 0.1.0 cuts them. In a job with such a rank no sum turns
    /// `precise` by itself.
    Long,
}

impl Cutting {
    /// The bytes of `tensor` in each call.
    pub fn pieces(self, tensor: &Tensor) -> impl Iterator<Item = Range<usize>> + use<> {
        let bytes = tensor.bytes().expect("a file's tensors have sizes");
        let (length, joined) = match self {
            Self::Short => (1 << 20, PRECISE_ELEMENTS * tensor.data_type.size()),
            Self::Long => (64 << 20, 0),
        };
        let from = move |start: usize| {
            let end = if bytes - start <= length + joined { bytes } else { start + length };
            (start < bytes).then_some(start..end)
        };
        std::iter::successors(from(0), move |last| from(last.end))
    }
}

#[cfg(test)]
mod tests {
    use switchsum::DataType;

    use super::*;

    fn counts(cutting: Cutting, count: usize) -> Vec<usize> {
        let tensor = Tensor { name: String::new(), data_type: DataType::F32, shape: vec![count] };
        cutting.pieces(&tensor).map(|piece| piece.len() / 4).collect()
    }

    #[test]
    fn no_last_piece_is_short_enough_to_turn_precise() {
        assert_eq!(counts(Cutting::Short, 0), [0; 0]);
        assert_eq!(counts(Cutting::Short, 3), [3]);
        assert_eq!(counts(Cutting::Short, 524_288 + 1024), [262_144, 263_168]);
        assert_eq!(counts(Cutting::Short, 524_288 + 1025), [262_144, 262_144, 1025]);
    }

    #[test]
    fn long_pieces_are_those_of_0_1_0() {
        assert_eq!(counts(Cutting::Long, 16_777_217), [16_777_216, 1]);
    }
}
