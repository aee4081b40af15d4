//! The language's functions, written in the hardware's operations.

use std::f64::consts::{LN_2, LOG2_E, TAU};

use switchsum_trainer::graph::{Binary, Unary};

use super::lower::{Lowering, Value};
use super::{Function, Op, Signs};

impl Lowering {
    pub fn unary(&mut self, function: Unary, x: &Value) -> Option<Value> {
        Some(match function {
            Unary::Neg => self.times(x, -1.0),
            Unary::Abs => self.abs(x),
            Unary::Sign => self.sign(x),
            Unary::Relu => self.relu(x),
            Unary::Sqrt => {
                let half = self.constant(0.5);
                self.power(x, &half)
            }
            Unary::Exp => self.scaled(Function::Exp2, x, LOG2_E),
            Unary::Log => self.log(x),
            Unary::Sin => self.scaled(Function::Sine, x, TAU.recip()),
            Unary::Cos => {
                let shifted = self.plus(x, TAU / 4.0);
                self.scaled(Function::Sine, &shifted, TAU.recip())
            }
            Unary::Sigmoid => {
                let centred = self.centred_sigmoid(x, 1.0);
                self.plus(&centred, 0.5)
            }
            Unary::Tanh => {
                let centred = self.centred_sigmoid(x, 2.0);
                self.times(&centred, 2.0)
            }
            Unary::Softplus => {
                let near_one = self.one_plus_decay(x, 1.0);
                let (straight, bend) = (self.relu(x), self.log(&near_one));
                self.map(Op::Add, &[&straight, &bend])
            }
            _ => return None,
        })
    }

    pub fn binary(&mut self, function: Binary, a: &Value, b: &Value) -> Option<Value> {
        Some(match function {
            // As in the derivative of a square. An addition takes two steps, and a product one.
            Binary::Add if a == b => self.times(a, 2.0),
            Binary::Add => self.map(Op::Add, &[a, b]),
            Binary::Sub => self.map(Op::Subtract, &[a, b]),
            Binary::Mul => self.map(Op::Product, &[a, b]),
            Binary::Div => self.divide(a, b),
            Binary::Pow => self.power(a, b),
            Binary::Min | Binary::Max => {
                let signs = if function == Binary::Min { Signs::BELOW } else { Signs::ABOVE };
                let wins = self.compare(signs, a, b);
                self.select(&wins, a, b)
            }
            Binary::Less => self.compare(Signs::BELOW, a, b),
            Binary::LessEqual => self.compare(Signs::NOT_ABOVE, a, b),
            Binary::Greater => self.compare(Signs::ABOVE, a, b),
            Binary::GreaterEqual => self.compare(Signs::NOT_BELOW, a, b),
            Binary::Equal => self.compare(Signs::ZERO, a, b),
            Binary::NotEqual => self.compare(Signs::NOT_ZERO, a, b),
            _ => return None,
        })
    }

    pub fn select(&mut self, condition: &Value, then: &Value, otherwise: &Value) -> Value {
        let then = self.only_where(Signs::NOT_ZERO, condition, then);
        if self.as_constant(otherwise) == Some(0.0) {
            return then;
        }
        let otherwise = self.only_where(Signs::ZERO, condition, otherwise);
        self.map(Op::Add, &[&then, &otherwise])
    }

    /// Whether a - b has one of these signs.
    pub fn compare(&mut self, signs: Signs, a: &Value, b: &Value) -> Value {
        if self.as_constant(b) == Some(0.0) {
            return self.test(signs, a);
        }
        let difference = self.map(Op::Subtract, &[a, b]);
        self.test(signs, &difference)
    }

    fn test(&mut self, signs: Signs, x: &Value) -> Value {
        self.map(Op::Test(signs), &[x])
    }

    /// `x` where `condition` has one of these signs, else 0.
    fn only_where(&mut self, signs: Signs, condition: &Value, x: &Value) -> Value {
        let holds = self.test(signs, condition);
        self.map(Op::Gate, &[x, &holds])
    }

    fn times(&mut self, x: &Value, factor: f64) -> Value {
        let factor = self.constant(factor);
        self.map(Op::Product, &[x, &factor])
    }

    fn plus(&mut self, x: &Value, term: f64) -> Value {
        let term = self.constant(term);
        self.map(Op::Add, &[x, &term])
    }

    fn scaled(&mut self, function: Function, x: &Value, factor: f64) -> Value {
        let argument = self.times(x, factor);
        self.map(Op::Function(function), &[&argument])
    }

    fn relu(&mut self, x: &Value) -> Value {
        self.only_where(Signs::ABOVE, x, x)
    }

    fn sign(&mut self, x: &Value) -> Value {
        let (above, below) = (self.test(Signs::ABOVE, x), self.test(Signs::BELOW, x));
        self.map(Op::Subtract, &[&above, &below])
    }

    fn abs(&mut self, x: &Value) -> Value {
        let sign = self.sign(x);
        self.map(Op::Product, &[x, &sign])
    }

    fn log(&mut self, x: &Value) -> Value {
        let log2 = self.map(Op::Function(Function::Log2), &[x]);
        self.times(&log2, LN_2)
    }

    fn divide(&mut self, a: &Value, b: &Value) -> Value {
        if let Some(divisor) = self.as_constant(b) {
            return self.times(a, divisor.recip());
        }
        let reciprocal = self.map(Op::Function(Function::Reciprocal), &[b]);
        match self.as_constant(a) {
            Some(1.0) => reciprocal,
            _ => self.map(Op::Product, &[a, &reciprocal]),
        }
    }

    /// 1 + exp(-rate * |x|). It lies between 1 and 2 for any x, so it keeps its precision.
    fn one_plus_decay(&mut self, x: &Value, rate: f64) -> Value {
        let magnitude = self.abs(x);
        let decay = self.scaled(Function::Exp2, &magnitude, -rate * LOG2_E);
        self.plus(&decay, 1.0)
    }

    /// sigmoid(rate * x) - 1/2, which is odd.
    fn centred_sigmoid(&mut self, x: &Value, rate: f64) -> Value {
        let near_one = self.one_plus_decay(x, rate);
        let upper = self.map(Op::Function(Function::Reciprocal), &[&near_one]);
        let (centred, sign) = (self.plus(&upper, -0.5), self.sign(x));
        self.map(Op::Product, &[&centred, &sign])
    }

    fn power(&mut self, base: &Value, exponent: &Value) -> Value {
        match self.as_constant(exponent) {
            Some(whole) if whole.fract() == 0.0 && whole.abs() <= f64::from(u32::MAX) => {
                let one = self.constant(1.0);
                let base = if whole < 0.0 { self.divide(&one, base) } else { base.clone() };
                self.whole_power(&base, whole.abs() as u32)
            }
            _ => self.real_power(base, exponent),
        }
    }

    fn whole_power(&mut self, base: &Value, exponent: u32) -> Value {
        match exponent {
            0 => self.constant(1.0),
            1 => base.clone(),
            _ => {
                let root = self.whole_power(base, exponent / 2);
                let square = self.map(Op::Product, &[&root, &root]);
                if exponent % 2 == 1 { self.map(Op::Product, &[&square, base]) } else { square }
            }
        }
    }

    /// 2^(exponent * log2(base)), with the cases that the logarithm lacks: a base of 0, and a
    /// negative base to a whole power.
    fn real_power(&mut self, base: &Value, exponent: &Value) -> Value {
        let is_zero = self.test(Signs::ZERO, base);
        // A zero base counts as 1, unless a negative exponent makes the power infinite.
        let stand_in = self.only_where(Signs::NOT_BELOW, exponent, &is_zero);
        let vanishes = self.only_where(Signs::ABOVE, exponent, &is_zero);
        let mut positive = self.map(Op::Add, &[base, &stand_in]);
        let mut sign = None;
        if self.as_constant(exponent).is_none() {
            // For a whole n, sin(pi * n) is exactly 0 in the table too, and cos(pi * n) is the sign.
            let fractional = self.scaled(Function::Sine, exponent, 0.5);
            let below = self.test(Signs::BELOW, base);
            let flips = self.only_where(Signs::ZERO, &fractional, &below);
            let (flipped, shifted) = (self.times(base, -1.0), self.plus(exponent, 0.5));
            positive = self.select(&flips, &flipped, &positive);
            let (parity, one) = (self.scaled(Function::Sine, &shifted, 0.5), self.constant(1.0));
            sign = Some(self.select(&flips, &parity, &one));
        }
        let log = self.map(Op::Function(Function::Log2), &[&positive]);
        let argument = self.map(Op::Product, &[&log, exponent]);
        let magnitude = self.map(Op::Function(Function::Exp2), &[&argument]);
        let power = match sign {
            Some(sign) => self.map(Op::Product, &[&magnitude, &sign]),
            None => magnitude,
        };
        self.only_where(Signs::ZERO, &vanishes, &power)
    }
}
