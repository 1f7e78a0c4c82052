//! Back-projects the pixels of an RGB-D frame to coloured points.

use geometry::{CameraPose, Frame, Point};
use ripeness::{Classifier, ColorClass};

use settings::DepthNoise;

/// Stereo smears a depth discontinuity over a few pixels, which then lie between the two surfaces.
/// A pixel is rejected if a neighbour at this distance has no depth, or is across a discontinuity.
const NEIGHBOR_OFFSET_PX: usize = 3;
/// A discontinuity is a depth step above both of these: a length, and a multiple of the stereo noise.
const MIN_DISCONTINUITY_MM: f32 = 5.0;
const DISCONTINUITY_SIGMAS: f64 = 5.5;
/// The robot can touch nothing further from the base's axis.
pub const WORKSPACE_RADIUS_MM: f64 = 850.0;
/// A point within this distance of the robot's collision model is on the robot.
pub(crate) const SELF_FILTER_MARGIN_MM: f64 = 14.0;

/// One back-projected pixel.
#[derive(Clone, Copy, Debug)]
pub struct ColoredPoint {
    /// Its position.
    pub position: Point,
    /// Its colour class.
    pub color_class: ColorClass,
    /// Its measured depth, which determines its noise.
    pub depth_mm: f64,
}

/// The horizontal distance of `point` from the base's axis.
pub fn compute_axis_distance_mm(point: &Point) -> f64 {
    point.xy().coords.norm()
}

/// Samples one frame.
pub struct PointSampler<'a> {
    pub frame: &'a Frame,
    pub camera: CameraPose,
    pub noise: DepthNoise,
    pub classifier: Classifier<'a>,
}

impl PointSampler<'_> {
    /// The point at pixel (`x`, `y`), if it has a depth and is not at a discontinuity.
    #[inline(always)]
    pub fn sample_point(&self, x: usize, y: usize) -> Option<ColoredPoint> {
        let depth_mm = self.frame.get_depth_mm(x, y)?;
        let neighborhood = self.get_neighborhood(x, y)?;
        let noise_step_mm =
            DISCONTINUITY_SIGMAS * self.noise.compute_stereo_sigma_mm(depth_mm.into());
        let max_step_mm = MIN_DISCONTINUITY_MM.max(noise_step_mm as f32);
        // A neighbour with no depth is NaN or infinite, and fails the comparison.
        let is_continuous = neighborhood.iter().fold(true, |is_continuous, pixel| {
            is_continuous & ((self.frame.depth_mm[*pixel] - depth_mm).abs() <= max_step_mm)
        });
        if !is_continuous {
            return None;
        }
        let pixel_center = [x as f64 + 0.5, y as f64 + 0.5];
        let optical = self.frame.intrinsics.back_project(pixel_center, depth_mm.into());
        Some(ColoredPoint {
            position: self.camera.to_base(optical),
            color_class: self.classify_color(neighborhood),
            depth_mm: depth_mm.into(),
        })
    }

    /// The indices of a pixel and its four neighbours; `None` at the image's border.
    #[inline(always)]
    fn get_neighborhood(&self, x: usize, y: usize) -> Option<[usize; 5]> {
        const OFFSET: usize = NEIGHBOR_OFFSET_PX;
        let width = self.frame.intrinsics.width;
        let height = self.frame.intrinsics.height;
        if x < OFFSET || y < OFFSET || x + OFFSET >= width || y + OFFSET >= height {
            return None;
        }
        let pixel = y * width + x;
        Some([
            pixel - OFFSET,
            pixel + OFFSET,
            pixel - OFFSET * width,
            pixel + OFFSET * width,
            pixel,
        ])
    }

    /// Averaging the `neighborhood` suppresses the sensor's noise.
    #[inline(always)]
    fn classify_color(&self, neighborhood: [usize; 5]) -> ColorClass {
        let mut sums = [0_u16; 3];
        for [red, green, blue] in neighborhood.map(|pixel| self.frame.rgb.as_chunks::<3>().0[pixel])
        {
            sums =
                [sums[0] + u16::from(red), sums[1] + u16::from(green), sums[2] + u16::from(blue)];
        }
        self.classifier.classify(sums.map(|sum| (sum / neighborhood.len() as u16) as u8))
    }
}
