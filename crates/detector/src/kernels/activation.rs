//! Activation functions and their derivatives, written for auto-vectorisation.

use super::{add_to, for_each_aligned_chunk, vectorize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub enum Activation {
    #[default]
    Linear,
    Relu,
    Silu,
    Sigmoid,
    HardSwish,
}

impl Activation {
    #[inline(always)]
    pub(super) fn apply(self, values: &mut [f32]) {
        let values = values.iter_mut();
        match self {
            Self::Linear => {}
            // A float comparison would compile to a masked store, which is slow on some CPUs.
            Self::Relu => values.for_each(|x| {
                *x = f32::from_bits(x.to_bits().cast_signed().max(0).cast_unsigned())
            }),
            Self::Silu => values.for_each(|x| *x *= sigmoid(*x)),
            Self::Sigmoid => values.for_each(|x| *x = sigmoid(*x)),
            Self::HardSwish => values.for_each(|x| *x *= (*x / 6.0 + 0.5).clamp(0.0, 1.0)),
        }
    }

    /// Replaces each of `inputs` with its gradient, given the output gradient `dy`.
    #[inline(always)]
    pub(super) fn backward(self, inputs: &mut [f32], dy: &[f32]) {
        let pairs = inputs.iter_mut().zip(dy);
        match self {
            Self::Linear => pairs.for_each(|(x, dy)| *x = *dy),
            Self::Relu => pairs.for_each(|(x, dy)| *x = dy * f32::from(*x > 0.0)),
            Self::Silu => {
                for (x, dy) in pairs {
                    let gate = sigmoid(*x);
                    *x = dy * gate * (1.0 + *x * (1.0 - gate));
                }
            }
            Self::Sigmoid => pairs.for_each(|(x, dy)| *x = dy * sigmoid(*x) * sigmoid(-*x)),
            Self::HardSwish => pairs.for_each(|(x, dy)| {
                *x = dy * if x.abs() < 3.0 { *x / 3.0 + 0.5 } else { f32::from(*x > 0.0) };
            }),
        }
    }

    /// Writes the activation of `a`, or of its sum with `b`.
    pub fn apply_to_sum(self, a: &[f32], b: Option<&[f32]>, y: &mut [f32]) {
        add_then_apply(a, b, y, |y, _| {
            vectorize(
                #[inline(always)]
                || self.apply(y),
            );
        });
    }

    /// The gradient with respect to either term of [`Self::apply_to_sum`].
    pub fn compute_sum_gradient(self, a: &[f32], b: Option<&[f32]>, dy: &[f32]) -> Vec<f32> {
        let mut dx = vec![0.0; a.len()];
        add_then_apply(a, b, &mut dx, |dx, offset| {
            vectorize(
                #[inline(always)]
                || self.backward(dx, &dy[offset..]),
            );
        });
        dx
    }
}

fn add_then_apply(
    a: &[f32],
    b: Option<&[f32]>,
    y: &mut [f32],
    apply: impl Fn(&mut [f32], usize) + Sync,
) {
    for_each_aligned_chunk(y, 1, |offset, y| {
        y.copy_from_slice(&a[offset..][..y.len()]);
        if let Some(b) = b {
            add_to(y, &b[offset..]);
        }
        apply(y, offset);
    });
}

/// Uses a polynomial exponential, since the call to `f32::exp` would prevent vectorisation.
#[inline(always)]
fn sigmoid(x: f32) -> f32 {
    // Adding 1.5 × 2²³ rounds to the nearest integer, which is left in the low mantissa bits.
    const ROUNDER: f32 = 12_582_912.0;
    // The clamp keeps later products out of the subnormal range, which is slow.
    let power = (x * -std::f32::consts::LOG2_E).clamp(-40.0, 40.0);
    let rounded = power + ROUNDER;
    let r = (power - (rounded - ROUNDER)) * std::f32::consts::LN_2;
    let series = 1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0));
    let series = 1.0 + r * (1.0 + r * (0.5 + r * (1.0 / 6.0 + r * series)));
    1.0 / (1.0 + series * f32::from_bits(rounded.to_bits().wrapping_add(127) << 23))
}

#[cfg(test)]
mod tests {
    #[test]
    fn sigmoid_approximation_is_within_2e_7_of_exact() {
        for x in (-9000..9000).map(|step| step as f32 / 97.0) {
            let exact = 1.0 / (1.0 + f64::from(-x).exp());
            assert!((f64::from(super::sigmoid(x)) - exact).abs() < 2e-7, "{x}");
        }
    }
}
