//! Operations along the channel axis: concatenation, slicing and 1D convolution.

use std::ops::Range;

use super::{border, for_each_aligned_chunk, vectorize};

/// Writes `part`, scaled by `factor`, into the channel range `span` of `whole`, which has
/// `channels` channels.
pub fn write_range(
    part: &[f32],
    factor: f32,
    span: Range<usize>,
    channels: usize,
    whole: &mut [f32],
) {
    for_each_aligned_chunk(whole, channels, |offset, whole| {
        let part = &part[offset / channels * span.len()..];
        vectorize(
            #[inline(always)]
            || {
                for (to, from) in
                    whole.chunks_exact_mut(channels).zip(part.chunks_exact(span.len()))
                {
                    to[span.start..]
                        .iter_mut()
                        .zip(from)
                        .for_each(|(to, from)| *to = from * factor);
                }
            },
        );
    });
}

/// Copies the channel range `span` out of `whole`, which has `channels` channels.
pub fn copy_range(whole: &[f32], channels: usize, span: Range<usize>) -> Vec<f32> {
    let mut part = Vec::with_capacity(whole.len() / channels * span.len());
    whole.chunks_exact(channels).for_each(|pixel| part.extend_from_slice(&pixel[span.clone()]));
    part
}

/// Calls `visit(output, tap, input)` for each in-bounds tap of a 1D filter of `size` along the
/// channels.
fn for_each_tap(
    len: usize,
    channels: usize,
    size: usize,
    mut visit: impl FnMut(usize, usize, usize),
) {
    for output in 0..len {
        let inside = |tap: &usize| {
            (border(size)..channels + border(size)).contains(&(output % channels + tap))
        };
        (0..size).filter(inside).for_each(|tap| visit(output, tap, output + tap - border(size)));
    }
}

pub fn conv1d(x: &[f32], channels: usize, taps: &[f32], y: &mut [f32]) {
    y.fill(0.0);
    for_each_tap(x.len(), channels, taps.len(), |output, tap, input| {
        y[output] += taps[tap] * x[input]
    });
}

/// The gradients of the input and of the taps.
pub fn compute_conv1d_gradients(
    x: &[f32],
    channels: usize,
    taps: &[f32],
    dy: &[f32],
) -> [Vec<f32>; 2] {
    let mut dx = vec![0.0; x.len()];
    let mut d_taps = vec![0.0; taps.len()];
    for_each_tap(x.len(), channels, taps.len(), |output, tap, input| {
        dx[input] += taps[tap] * dy[output];
        d_taps[tap] += x[input] * dy[output];
    });
    [dx, d_taps]
}
