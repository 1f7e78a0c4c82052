//! Verifies the GPU's output against the CPU's on a built-in frame.

use super::GpuNetwork;
use crate::decode::Cell;
use crate::head::Head;
use crate::{Detection, Error, Result, native::NativeDetector};

const TEST_FRAME: &[u8] = include_bytes!("../../model/check-frame.jpg");
const MAX_EDGE_ERROR_PX: f32 = 2.0;
const MAX_SCORE_ERROR: f32 = 0.02;
/// Box edges are compared only from this score: below it they are arbitrary, and never reported at
/// a usual confidence.
const MIN_COMPARED_SCORE: f32 = 0.1;

/// Compares every box of every cell, so that the result depends on neither a threshold nor NMS.
pub fn verify_against_cpu(gpu: &mut GpuNetwork, cpu: &mut NativeDetector) -> Result<()> {
    let frame = crate::image_io::decode_bytes(TEST_FRAME, "(test frame)".as_ref())?.0.into_rgb8();
    let head = gpu.head();
    let preprocessor = cpu.prepare_preprocessor((&frame).into()).clone();
    let expected = decode_all_boxes(head, cpu.predict_cells((&frame).into()));
    let actual = decode_all_boxes(head, gpu.with_confidence(0.0).run(&frame, &preprocessor)?);
    let frame_scale = frame.width() as f32 / preprocessor.sizes[1].0 as f32;
    let mut edge_error_px = 0.0_f32;
    let mut score_error = 0.0_f32;
    for (expected, actual) in expected.iter().zip(&actual) {
        score_error = update_max_error(score_error, expected.score - actual.score);
        if expected.score >= MIN_COMPARED_SCORE {
            let edges = expected.rect.edges().into_iter().zip(actual.rect.edges());
            edge_error_px = edges.fold(edge_error_px, |edge_error_px, (expected, actual)| {
                update_max_error(edge_error_px, (expected - actual) * frame_scale)
            });
        }
    }
    if actual.len() == expected.len()
        && edge_error_px <= MAX_EDGE_ERROR_PX
        && score_error <= MAX_SCORE_ERROR
    {
        return Ok(());
    }
    Err(Error::Gpu(format!(
        "on a test frame it differs from the CPU by {edge_error_px:.1} px (limit {MAX_EDGE_ERROR_PX}) and {score_error:.3} in score (limit {MAX_SCORE_ERROR}), and gave {} of {} boxes",
        actual.len(),
        expected.len()
    )))
}

/// The maximum of `current` and the magnitude of `difference`, where NaN counts as infinity.
fn update_max_error(current: f32, difference: f32) -> f32 {
    if difference.is_nan() { f32::INFINITY } else { current.max(difference.abs()) }
}

fn decode_all_boxes<'a>(head: Head, cells: impl Iterator<Item = Cell<'a>>) -> Vec<Detection> {
    cells.flat_map(|cell| cell.decode_boxes(head, f32::NEG_INFINITY)).collect()
}
