//! Scales an image into a network's input at its own aspect ratio, as the model's exporter does.

use super::description::{Exporter, ModelDescription};
use crate::Rect;
use crate::image_io::RgbView;
use crate::kernels::Shape;
use crate::kernels::preprocess::{DEVIATION, MEAN, Preprocessor};

const ULTRALYTICS_PADDING: [f32; 3] = [114.0; 3];
/// The sides of a dynamic input are rounded up to a multiple of the networks' largest stride.
const STRIDE_PX: u32 = 32;

/// The placement of an image along one axis of the input.
#[derive(Clone, Copy, Debug, PartialEq)]
struct AxisPlacement {
    image_px: u32,
    scaled_px: u32,
    offset_px: u32,
    input_px: u32,
}

impl AxisPlacement {
    fn new(image_px: u32, scale: f64, max_input_px: u32, description: &ModelDescription) -> Self {
        let scaled_px = ((f64::from(image_px) * scale).round_ties_even() as u32).max(1);
        let input_px = if description.input.is_dynamic {
            scaled_px.next_multiple_of(STRIDE_PX)
        } else {
            max_input_px
        };
        let offset_px = match description.exporter {
            Exporter::Pickd => 0,
            Exporter::Ultralytics { .. } => (input_px - scaled_px) / 2,
        };
        Self { image_px, scaled_px, offset_px, input_px }
    }

    /// Image pixels for each input pixel.
    fn inverse_scale(self) -> f32 {
        self.image_px as f32 / self.scaled_px as f32
    }

    /// For each scaled pixel: the two image pixels around its centre, and the weight of the second.
    fn compute_bilinear_taps(self) -> Vec<(usize, usize, f32)> {
        let last = self.image_px as usize - 1;
        let taps = (0..self.scaled_px).map(|index| {
            let position =
                ((index as f32 + 0.5) * self.inverse_scale() - 0.5).clamp(0.0, last as f32);
            (position as usize, (position as usize + 1).min(last), position.fract())
        });
        taps.collect()
    }
}

pub(super) struct Letterbox {
    exporter: Exporter,
    horizontal: AxisPlacement,
    vertical: AxisPlacement,
}

impl Letterbox {
    pub fn new((width_px, height_px): (u32, u32), description: &ModelDescription) -> Self {
        let input = description.input;
        let scale = (f64::from(input.width_px) / f64::from(width_px))
            .min(f64::from(input.height_px) / f64::from(height_px));
        Self {
            exporter: description.exporter,
            horizontal: AxisPlacement::new(width_px, scale, input.width_px, description),
            vertical: AxisPlacement::new(height_px, scale, input.height_px, description),
        }
    }

    pub fn input_shape(&self) -> [usize; 4] {
        [1, 3, self.vertical.input_px as usize, self.horizontal.input_px as usize]
    }

    /// The input tensor: planar RGB, from 0 to 1.
    pub fn create_input(&self, image: RgbView) -> Vec<f32> {
        let scaled_size = (self.horizontal.scaled_px, self.vertical.scaled_px);
        let (scaled, padding) = match self.exporter {
            Exporter::Pickd => (resize_without_rounding(image, scaled_size), MEAN),
            Exporter::Ultralytics { .. } => {
                let levels = self.resize_without_antialiasing(image);
                (levels.into_iter().map(f32::from).collect(), ULTRALYTICS_PADDING)
            }
        };
        let [_, _, height, width] = self.input_shape();
        let mut planes = vec![0.0; 3 * height * width];
        for (channel, plane) in planes.chunks_exact_mut(height * width).enumerate() {
            plane.fill(padding[channel] / 255.0);
            let input_rows = plane.chunks_exact_mut(width).skip(self.vertical.offset_px as usize);
            let scaled_rows = scaled.as_chunks::<3>().0.chunks_exact(scaled_size.0 as usize);
            for (input_row, scaled_row) in input_rows.zip(scaled_rows) {
                let values = &mut input_row[self.horizontal.offset_px as usize..];
                for (value, pixel) in values.iter_mut().zip(scaled_row) {
                    *value = pixel[channel] / 255.0;
                }
            }
        }
        planes
    }

    /// Bilinear interpolation between the four nearest pixels, as OpenCV's `INTER_LINEAR`. A model that was
    /// trained on such images gives other scores for antialiased ones.
    fn resize_without_antialiasing(&self, image: RgbView) -> Vec<u8> {
        let rows: Vec<&[[u8; 3]]> = image
            .rgb()
            .as_chunks::<3>()
            .0
            .chunks_exact(self.horizontal.image_px as usize)
            .collect();
        let column_taps = self.horizontal.compute_bilinear_taps();
        let interpolate = |first: f32, second: f32, weight: f32| first + (second - first) * weight;
        let mut scaled =
            Vec::with_capacity(3 * column_taps.len() * self.vertical.scaled_px as usize);
        for (top, bottom, y_weight) in self.vertical.compute_bilinear_taps() {
            for &(left, right, x_weight) in &column_taps {
                scaled.extend((0..3).map(|channel| {
                    let [upper, lower] = [rows[top], rows[bottom]].map(|row| {
                        interpolate(row[left][channel].into(), row[right][channel].into(), x_weight)
                    });
                    (interpolate(upper, lower, y_weight) + 0.5) as u8
                }));
            }
        }
        scaled
    }

    /// Converts a box from input pixels to image pixels.
    pub fn to_image(&self, rect: Rect) -> Rect {
        rect.shifted(-(self.horizontal.offset_px as f32), -(self.vertical.offset_px as f32))
            .scaled(self.horizontal.inverse_scale(), self.vertical.inverse_scale())
    }
}

/// Resizes `image` as native inference does. Rounding to 8 bits could make NMS keep another of two
/// nearly equal boxes.
fn resize_without_rounding(image: RgbView, (width, height): (u32, u32)) -> Vec<f32> {
    let shape = Shape { batch: 1, height: height as usize, width: width as usize, channels: 3 };
    let mut values = vec![0.0; shape.len()];
    Preprocessor::new([image.size(), (width, height)]).apply(image.rgb(), shape, &mut values);
    for (index, value) in values.iter_mut().enumerate() {
        *value = *value * DEVIATION[index % 3] + MEAN[index % 3];
    }
    values
}

#[cfg(test)]
mod tests {
    use super::super::description::InputSize;
    use super::*;
    use crate::decode::Thresholds;

    fn describe_ultralytics_model(side_px: u32, is_dynamic: bool) -> ModelDescription {
        ModelDescription {
            exporter: Exporter::Ultralytics { has_selection: false },
            classes: Vec::new(),
            input: InputSize { width_px: side_px, height_px: side_px, is_dynamic },
            default_thresholds: Thresholds { confidence: 0.25, nms_iou: 0.7 },
        }
    }

    #[test]
    fn wide_frame_is_centred_in_a_square_input() {
        let letterbox = Letterbox::new((1280, 720), &describe_ultralytics_model(640, false));
        assert_eq!(letterbox.input_shape(), [1, 3, 640, 640]);
        assert_eq!(
            letterbox.to_image(Rect::new(0.0, 140.0, 640.0, 500.0)),
            Rect::new(0.0, 0.0, 1280.0, 720.0)
        );
    }

    #[test]
    fn dynamic_input_is_padded_only_to_the_stride() {
        let letterbox = Letterbox::new((1280, 720), &describe_ultralytics_model(640, true));
        assert_eq!(letterbox.input_shape(), [1, 3, 384, 640]);
    }

    #[test]
    fn input_holds_the_interpolated_image_above_grey_padding() {
        let rgb: Vec<u8> =
            [0, 100, 200, 250, 0, 100, 200, 250].iter().flat_map(|red| [*red, 0, 255]).collect();
        let letterbox = Letterbox::new((4, 2), &describe_ultralytics_model(2, false));
        let input = letterbox.create_input(RgbView::new(4, 2, &rgb));
        let levels: Vec<f32> = input.iter().map(|value| (value * 255.0).round()).collect();
        assert_eq!(
            levels,
            [50.0, 225.0, 114.0, 114.0, 0.0, 0.0, 114.0, 114.0, 255.0, 255.0, 114.0, 114.0]
        );
    }
}
