//! Illuminant estimation by convolutional colour constancy (Barron, ICCV 2015): the frame's
//! log-chroma histogram is correlated with a fitted filter, which scores each candidate illuminant.

use crate::image::Rgb;
use crate::white_balance::{Chroma, LogTable, WhiteBalance, estimate_black_level};

/// A frame is sampled on a square grid with this side.
pub const SCENE_GRID_SIDE: usize = 64;
/// With fewer samples, the frame is not corrected.
const MIN_SAMPLE_COUNT: usize = 40;
/// The width of a histogram bin, and the spacing of the candidates, in log-chroma.
pub const BIN_WIDTH: f32 = 1.0 / 32.0;
const HISTOGRAM_SIDE: usize = 52;
const HISTOGRAM_ORIGIN: Chroma = Chroma { red: -26.0 * BIN_WIDTH, blue: -38.0 * BIN_WIDTH };
/// Pixels with at least this green value may be clipped, and have their own histogram layer.
const HIGHLIGHT_LEVEL: u8 = 200;
const LAYER_COUNT: usize = 2;
/// Candidates extend this many bins from neutral, which is a gain of 0.73 to 1.37.
pub const MAX_SHIFT_BINS: usize = 10;
const CANDIDATE_SIDE: usize = 2 * MAX_SHIFT_BINS + 1;
pub const CANDIDATE_COUNT: usize = CANDIDATE_SIDE * CANDIDATE_SIDE;
/// The standard deviation of the Gaussian prior on the illuminant, in log-chroma.
const PRIOR_SIGMA: f32 = 0.25;
pub const FILTER_SIDE: usize = HISTOGRAM_SIDE + 2 * MAX_SHIFT_BINS;
pub const FILTER_LENGTH: usize = LAYER_COUNT * FILTER_SIDE * FILTER_SIDE;

/// One value for each candidate illuminant.
pub type CandidateValues = [f32; CANDIDATE_COUNT];

/// The non-empty bins of a log-chroma histogram: an index into the filter, and a weight.
pub struct Histogram(Vec<(usize, f32)>);

impl Histogram {
    pub fn new(samples: &[Rgb], black_level: f32) -> Self {
        let table = LogTable::new(WhiteBalance { black_level, ..WhiteBalance::default() });
        let find_bin = |offset: f32| {
            let bin = offset / BIN_WIDTH;
            (0.0..HISTOGRAM_SIDE as f32).contains(&bin).then_some(bin as usize)
        };
        let mut sums = vec![0_u32; FILTER_LENGTH];
        for &rgb in samples {
            let chroma = table.get_chroma(rgb);
            if let Some(row) = find_bin(chroma.red - HISTOGRAM_ORIGIN.red)
                && let Some(column) = find_bin(chroma.blue - HISTOGRAM_ORIGIN.blue)
            {
                let layer = usize::from(rgb[1] >= HIGHLIGHT_LEVEL);
                sums[(layer * FILTER_SIDE + row) * FILTER_SIDE + column] += u32::from(rgb[1]);
            }
        }
        // The square root limits the influence of one large surface.
        let occupied = sums.into_iter().enumerate().filter(|(_, sum)| *sum > 0);
        let mut bins: Vec<_> = occupied.map(|(index, sum)| (index, (sum as f32).sqrt())).collect();
        let total: f32 = bins.iter().map(|(_, weight)| weight).sum();
        for (_, weight) in &mut bins {
            *weight /= total;
        }
        Self(bins)
    }

    /// Adds to `filter_gradient` the gradient that follows from that of the candidates' scores.
    pub fn backpropagate(&self, score_gradient: &CandidateValues, filter_gradient: &mut [f32]) {
        for &(index, weight) in &self.0 {
            for (row, gradients) in
                score_gradient.as_chunks::<CANDIDATE_SIDE>().0.iter().enumerate()
            {
                let taps = &mut filter_gradient[index + row * FILTER_SIDE..][..CANDIDATE_SIDE];
                for (tap, gradient) in taps.iter_mut().zip(gradients) {
                    *tap += weight * gradient;
                }
            }
        }
    }
}

/// The illuminant of the candidate with this `index`.
pub fn get_candidate(index: usize) -> Chroma {
    let to_chroma = |shift: usize| (MAX_SHIFT_BINS as f32 - shift as f32) * BIN_WIDTH;
    Chroma { red: to_chroma(index / CANDIDATE_SIDE), blue: to_chroma(index % CANDIDATE_SIDE) }
}

#[derive(Clone, Debug, PartialEq)]
pub struct IlluminantFilter {
    /// [`FILTER_LENGTH`] values, by layer, red bin and blue bin.
    pub taps: Vec<f32>,
}

impl IlluminantFilter {
    /// The softmax of the candidates' scores.
    pub fn compute_posterior(&self, histogram: &Histogram) -> CandidateValues {
        let mut scores: CandidateValues = std::array::from_fn(|index| {
            let Chroma { red, blue } = get_candidate(index);
            -(red * red + blue * blue) / (2.0 * PRIOR_SIGMA * PRIOR_SIGMA)
        });
        for (row, row_scores) in scores.as_chunks_mut::<CANDIDATE_SIDE>().0.iter_mut().enumerate() {
            for &(index, weight) in &histogram.0 {
                let taps = &self.taps[index + row * FILTER_SIDE..][..CANDIDATE_SIDE];
                for (score, tap) in row_scores.iter_mut().zip(taps) {
                    *score += weight * tap;
                }
            }
        }
        let max_score = scores.into_iter().fold(f32::MIN, f32::max);
        let likelihoods = scores.map(|score| (score - max_score).exp());
        let total: f32 = likelihoods.iter().sum();
        likelihoods.map(|likelihood| likelihood / total)
    }

    /// The black level of `samples`, and the posterior mean of their illuminant.
    pub fn estimate_balance(&self, samples: &[Rgb]) -> WhiteBalance {
        if samples.len() < MIN_SAMPLE_COUNT {
            return WhiteBalance::default();
        }
        let black_level = estimate_black_level(samples);
        let posterior = self.compute_posterior(&Histogram::new(samples, black_level));
        let mut illuminant = Chroma::default();
        for (index, probability) in posterior.into_iter().enumerate() {
            let candidate = get_candidate(index);
            illuminant.red += probability * candidate.red;
            illuminant.blue += probability * candidate.blue;
        }
        WhiteBalance { black_level, illuminant }
    }
}
