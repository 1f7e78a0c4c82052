//! Reduces one RGB-D frame to its detections and a sparse point cloud.

use std::sync::Arc;

use detector::image_io::RgbView;
use detector::{Detection, Detector, Device, Rect, StageTimings};
use geometry::{Frame, Intrinsics, Mount};
use ripeness::{RipenessModel, WhiteBalance};

use crate::detection::{bound_depthless_detection, locate_box};
use crate::mount_check::CupSilhouette;
use crate::observation::{CameraObservation, create_camera_at_origin};
use crate::occupancy_grid::get_max_range_mm;
use crate::point::{ColoredPoint, PointSampler};
use crate::voxel::create_voxel_filter;
use crate::wire_detector;
use settings::{CropProfile, DetectorDevice, SensorModel, Settings};

const CLOUD_STRIDE_PX: usize = 3;
const CLOUD_VOXEL_MM: f64 = 3.0;
/// The detector tolerates a colour cast up to this, which is also about the error of its estimate.
const MAX_UNCORRECTED_LOG_GAIN: f32 = 0.1;

/// What the robot does about one of the detector's classes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ClassRole {
    Pick,
    Avoid,
    Ignore,
}

/// A frame with its estimated white balance.
#[derive(Clone, Copy)]
pub struct BalancedFrame<'a> {
    frame: &'a Frame,
    balance: WhiteBalance,
}

/// Converts RGB-D frames to camera observations.
#[derive(Clone)]
pub struct FrameProcessor {
    detector: Detector,
    /// Indexed by class.
    class_roles: Vec<ClassRole>,
    ripeness_model: Arc<RipenessModel>,
    cup_silhouette: CupSilhouette,
    mount: Mount,
    crop: CropProfile,
    sensor: SensorModel,
}

/// Multiplies the red, green and blue of each pixel by `gains`, through lookup tables.
fn apply_gains(rgb: &[u8], gains: [f32; 3]) -> Vec<u8> {
    let tables: [[u8; 256]; 3] =
        gains.map(|gain| std::array::from_fn(|value| (value as f32 * gain).round() as u8));
    let pixels = rgb.as_chunks::<3>().0.iter();
    let corrected = pixels
        .map(|pixel| std::array::from_fn(|channel| tables[channel][usize::from(pixel[channel])]));
    corrected.collect::<Vec<[u8; 3]>>().into_flattened()
}

/// The role of each of `classes`, by the settings `detector.pick_classes` and `detector.ignore_classes`.
fn assign_roles(settings: &Settings, classes: &[String]) -> anyhow::Result<Vec<ClassRole>> {
    let config = &settings.detector;
    let contains = |names: &[String], name: &str| {
        names.iter().any(|other| detector::normalize_name(other) == detector::normalize_name(name))
    };
    for (key, names) in
        [("pick_classes", &config.pick_classes), ("ignore_classes", &config.ignore_classes)]
    {
        // One list may serve several models, provided that each has one of its classes in it.
        for name in names.iter().filter(|name| !contains(classes, name)) {
            let cause = format!(
                "detector.{key} names `{name}`, but the model's classes are: {}",
                classes.join(", ")
            );
            anyhow::ensure!(names.iter().any(|name| contains(classes, name)), cause);
            tracing::warn!("{cause}");
        }
    }
    let assign_role = |class: &String| match (
        contains(&config.pick_classes, class),
        contains(&config.ignore_classes, class),
    ) {
        (true, true) => {
            anyhow::bail!("`{class}` is in both detector.pick_classes and detector.ignore_classes")
        }
        (true, false) => Ok(ClassRole::Pick),
        (false, true) => Ok(ClassRole::Ignore),
        (false, false) => Ok(ClassRole::Avoid),
    };
    classes.iter().map(assign_role).collect()
}

impl FrameProcessor {
    /// Loads the models that `settings` name.
    pub fn new(settings: &Settings) -> anyhow::Result<Self> {
        let config = &settings.detector;
        let detector = Detector::open(config.model.as_deref(), config.confidence)?;
        let ripeness_model = match &settings.crop.ripeness_model {
            Some(file) => RipenessModel::load(file)?,
            None => RipenessModel::embedded(),
        };
        let device = match config.device {
            DetectorDevice::Auto => Device::Auto,
            DetectorDevice::Cpu => Device::Cpu,
            DetectorDevice::Cuda => Device::Cuda,
        };
        let robot = settings.build_calibrated_robot();
        Ok(Self {
            class_roles: assign_roles(settings, detector.classes())?,
            detector: detector.with_device(device)?,
            ripeness_model: Arc::new(ripeness_model),
            cup_silhouette: CupSilhouette::new(&robot),
            mount: robot.camera.kind,
            crop: settings.crop.clone(),
            sensor: settings.sensor,
        })
    }

    /// The names that [`Detection::class`] indexes.
    pub fn classes(&self) -> &[String] {
        self.detector.classes()
    }

    /// The index of the first class that is to be picked.
    pub fn find_pick_class(&self) -> Option<usize> {
        self.class_roles.iter().position(|role| *role == ClassRole::Pick)
    }

    /// The device that the detector runs on.
    pub fn backend_name(&self) -> &str {
        self.detector.engine()
    }

    /// The kind of device that the detector runs on.
    pub fn backend_kind(&self) -> detector::BackendKind {
        self.detector.backend_kind()
    }

    /// Estimates the white balance of `frame`, which detection and localisation share.
    pub fn balance_frame<'a>(&self, frame: &'a Frame) -> BalancedFrame<'a> {
        let Intrinsics { width, height, .. } = frame.intrinsics;
        let balance = self.ripeness_model.estimate_white_balance(&frame.rgb, width, height);
        BalancedFrame { frame, balance }
    }

    /// The boxes in `frame`. A strong colour cast is removed first, since it changes the detector's classes.
    pub fn detect(
        &mut self,
        BalancedFrame { frame, balance }: BalancedFrame,
    ) -> detector::Result<Vec<Detection>> {
        let Intrinsics { width, height, .. } = frame.intrinsics;
        let gains = balance.compute_channel_gains();
        let is_cast = gains.iter().any(|gain| gain.ln().abs() > MAX_UNCORRECTED_LOG_GAIN);
        let corrected = is_cast.then(|| apply_gains(&frame.rgb, gains));
        let rgb = corrected.as_ref().unwrap_or(&frame.rgb);
        self.detector.detect(RgbView::new(width as u32, height as u32, rgb))
    }

    /// The duration of each stage of the last detection.
    pub fn stage_timings(&self) -> StageTimings {
        self.detector.timings()
    }

    /// Reduces `frame` and its `detections` to points in the frame of a camera at the origin.
    pub fn process_frame(
        &self,
        BalancedFrame { frame, balance }: BalancedFrame,
        detections: &[Detection],
    ) -> CameraObservation {
        let Intrinsics { width, height, .. } = frame.intrinsics;
        let sampler = PointSampler {
            frame,
            camera: create_camera_at_origin(),
            noise: self.sensor.compute_depth_noise(&frame.intrinsics),
            classifier: self.ripeness_model.for_balanced_image(&frame.rgb, width, height, balance),
        };
        let mut cloud = Vec::new();
        let observation = rayon::in_place_scope(|scope| {
            scope.spawn(|_| cloud = self.sample_cloud(&sampler));
            self.locate_detections(&sampler, detections)
        });
        CameraObservation { cloud, ..observation }
    }

    fn sample_cloud(&self, sampler: &PointSampler) -> Vec<ColoredPoint> {
        let Intrinsics { width, height, .. } = sampler.frame.intrinsics;
        let max_depth_mm = get_max_range_mm(self.mount);
        let mut is_new_voxel = create_voxel_filter(CLOUD_VOXEL_MM);
        let mut cloud = Vec::new();
        for y in (0..height).step_by(CLOUD_STRIDE_PX) {
            let row = sampler.frame.depth_mm[y * width..][..width]
                .iter()
                .enumerate()
                .step_by(CLOUD_STRIDE_PX);
            let points = row
                .filter(|(_, depth_mm)| f64::from(**depth_mm) < max_depth_mm)
                .filter_map(|(x, _)| sampler.sample_point(x, y));
            cloud.extend(points.filter(|point| is_new_voxel(&point.position)));
        }
        cloud
    }

    /// The observation, without its point cloud.
    fn locate_detections(
        &self,
        sampler: &PointSampler,
        detections: &[Detection],
    ) -> CameraObservation {
        let frame = sampler.frame;
        let mut observation = CameraObservation {
            ridges: wire_detector::detect_ridges(frame, &sampler.camera, self.mount),
            is_mount_intact: self.cup_silhouette.matches_frame(frame),
            ..CameraObservation::from_depth_frame(frame.to_depth_frame())
        };
        let boxes: Vec<Rect> = detections.iter().map(|detection| detection.rect).collect();
        for Detection { class, score, rect, .. } in detections {
            observation
                .depthless_obstacles
                .extend(bound_depthless_detection(sampler, &self.crop, rect));
            let vote = match self.class_roles[*class] {
                ClassRole::Pick => *score,
                ClassRole::Avoid => -score,
                ClassRole::Ignore => continue,
            };
            match locate_box(sampler, &self.crop, rect, vote, &boxes) {
                Ok(located) => observation.detections.push(located),
                Err(depthless) => observation.depthless.push(depthless),
            }
        }
        observation
    }
}
