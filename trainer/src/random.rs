//! SplitMix64. A resumed run must draw what the first run would have, whatever library versions it was built with.

/// What a stream is for. Streams of different purposes are independent.
#[derive(Clone, Copy)]
pub enum Purpose {
    Initialise = 1,
    HoldOut = 2,
    Shuffle = 3,
    Round = 4,
}

pub struct Random(u64);

impl Random {
    /// The stream that `keys` name.
    pub fn new(purpose: Purpose, keys: &[u64]) -> Self {
        keys.iter().fold(Self(purpose as u64), |mut stream, key| Self(stream.bits() ^ key))
    }

    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    }

    /// Uniform in [0, 1).
    pub fn unit(&mut self) -> f64 {
        (self.bits() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// Standard normal, by Box and Muller.
    pub fn normal(&mut self) -> f64 {
        (-2.0 * (1.0 - self.unit()).ln()).sqrt() * (std::f64::consts::TAU * self.unit()).cos()
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            let other = (u128::from(self.bits()) * (last as u128 + 1)) >> 64;
            items.swap(last, other as usize);
        }
    }
}
