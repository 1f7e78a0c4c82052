//! The state of a scene at one instant, and the render passes that turn it into a frame.

use std::array;
use std::sync::Arc;
use std::time::Duration;

use geometry::{CameraPose, CollisionModel, DepthFrame, Frame, Intrinsics, Pose};
use rand::Rng;
use rand_chacha::ChaCha8Rng;

use super::image_sensor::{add_sensor_noise, apply_motion_blur};
use super::mesh::Mesh;
use super::rasterizer::{Framebuffer, NO_FACE};
use super::scene::{RenderScene, SceneObject};
use super::shader::Shader;
use super::view::{MeshInstance, View, get_mesh_index};
use crate::reference::{INTRINSICS, TIME_STEP_S};
use crate::rng::RngStream;
use crate::world::World;

/// Motion blur is uniform over the image, and is evaluated at this depth on the optical axis.
const MOTION_BLUR_DEPTH_MM: f64 = 300.0;
/// A wire within this angle of the stereo baseline has no depth (the aperture problem).
const MIN_WIRE_BASELINE_ANGLE_DEG: f64 = 15.0;

/// The visible pixels of one fruit in a frame.
#[derive(Clone, Copy)]
pub(crate) struct FruitRegion {
    pub pixel_count: usize,
    /// Left, top, right and bottom.
    pub bbox_px: [f32; 4],
}

impl FruitRegion {
    const EMPTY: Self = Self { pixel_count: 0, bbox_px: [f32::MAX, f32::MAX, 0.0, 0.0] };

    fn add_pixel(&mut self, x: f32, y: f32) {
        let [left, top, right, bottom] = self.bbox_px;
        self.bbox_px = [left.min(x), top.min(y), right.max(x + 1.0), bottom.max(y + 1.0)];
        self.pixel_count += 1;
    }
}

/// A [`RenderScene`] with the pose of each of its meshes. A mesh without a pose is not rendered.
#[derive(Clone)]
struct PosedScene {
    scene: Arc<RenderScene>,
    poses: Vec<Option<Pose>>,
}

impl PosedScene {
    fn new(scene: &Arc<RenderScene>, get_pose: impl Fn(SceneObject) -> Option<Pose>) -> Self {
        let poses = scene.meshes.iter().map(|(object, _)| get_pose(*object)).collect();
        Self { scene: scene.clone(), poses }
    }

    fn iter_meshes(&self) -> impl Iterator<Item = (&Mesh, Option<Pose>)> {
        self.scene.meshes.iter().map(|(_, mesh)| mesh).zip(self.poses.iter().copied())
    }
}

/// All inputs to the rendering of one frame. Capturing a snapshot is cheap; rendering is not.
#[derive(Clone)]
pub struct SceneSnapshot {
    /// Also supplies the lighting, the camera model and the noise seed.
    main: PosedScene,
    /// The calibration target's mesh and pose.
    target: Option<(Arc<Mesh>, Pose)>,
    /// The visible stations of a row.
    stations: Vec<PosedScene>,
    camera: CameraPose,
    /// The camera's pose one time step earlier, for motion blur.
    previous_camera: CameraPose,
    /// The true exposure time.
    exposed_at: Duration,
    /// The exposure time that the camera reports.
    pub(crate) timestamp: Duration,
    /// Replaces the depth of every fruit pixel.
    pub(crate) fruit_depth_override_mm: Option<f32>,
}

impl SceneSnapshot {
    pub(crate) fn new(
        scene: &Arc<RenderScene>,
        world: &World,
        robot: &CollisionModel,
        previous_camera: CameraPose,
        exposed_at: Duration,
    ) -> Self {
        Self {
            main: PosedScene::new(scene, |object| object.get_pose(world, robot)),
            target: None,
            stations: Vec::new(),
            camera: robot.camera,
            previous_camera,
            exposed_at,
            timestamp: scene.calibration_errors().offset_timestamp(exposed_at),
            fruit_depth_override_mm: None,
        }
    }

    /// Returns a snapshot that has only the ground of `scene`, translated by `offset_mm` along y.
    pub(crate) fn from_ground(
        scene: &Arc<RenderScene>,
        offset_mm: f64,
        camera: CameraPose,
        previous_camera: CameraPose,
        exposed_at: Duration,
    ) -> Self {
        let ground_pose = Pose::translation(0.0, offset_mm, 0.0);
        Self {
            main: PosedScene::new(scene, |object| {
                (object == SceneObject::Ground).then_some(ground_pose)
            }),
            target: None,
            stations: Vec::new(),
            camera,
            previous_camera,
            exposed_at,
            timestamp: exposed_at,
            fruit_depth_override_mm: None,
        }
    }

    /// Adds all meshes of `scene` except its ground and cup, translated by `offset_mm` along y.
    pub(crate) fn add_station(
        &mut self,
        scene: &Arc<RenderScene>,
        world: &World,
        robot: &CollisionModel,
        offset_mm: f64,
    ) {
        let translation = Pose::translation(0.0, offset_mm, 0.0);
        self.stations.push(PosedScene::new(scene, |object| match object {
            SceneObject::Ground | SceneObject::Cup => None,
            _ => Some(translation * object.get_pose(world, robot)?),
        }));
    }

    pub(crate) fn with_target(self, target: Option<(Arc<Mesh>, Pose)>) -> Self {
        Self { target, ..self }
    }

    fn scene(&self) -> &RenderScene {
        &self.main.scene
    }

    /// Returns the bits of every input to rendering that can differ between runs of one scenario.
    /// Returns `None` if the image shows a calibration target or a row.
    pub fn get_cache_key(&self) -> Option<Vec<u64>> {
        if self.target.is_some() || !self.stations.is_empty() {
            return None;
        }
        let mut key = vec![
            self.scene().seed,
            self.exposed_at.as_nanos() as u64,
            self.timestamp.as_nanos() as u64,
            self.fruit_depth_override_mm.map_or(u64::MAX, |depth_mm| depth_mm.to_bits().into()),
        ];
        let camera_poses =
            [self.camera, self.previous_camera].map(|camera| Some(*camera.optical_frame()));
        for pose in camera_poses.iter().chain(&self.main.poses) {
            key.push(pose.is_some().into());
            if let Some(pose) = pose {
                let values = pose.translation.vector.iter().chain(&pose.rotation.coords);
                key.extend(values.map(|value| value.to_bits()));
            }
        }
        Some(key)
    }

    /// Renders the RGB-D frame.
    pub fn render_frame(&self) -> Frame {
        let (frame, _) = self.render_with_framebuffer();
        frame
    }

    /// Renders a low-resolution depth frame. It has the error model of [`Self::render_frame`], with
    /// a slightly wider edge blur.
    pub fn render_depth_frame(&self) -> DepthFrame {
        const FACTOR: usize = DepthFrame::DOWNSAMPLE_FACTOR;
        const REPORTED: Intrinsics = INTRINSICS.downsampled(FACTOR);
        let stereo_model = &self.scene().stereo_model;
        // The box filter is 2 px wide at this resolution, which shifts the image by half a pixel.
        let intrinsics = Intrinsics {
            centre_px: REPORTED.centre_px.map(|coordinate_px| coordinate_px - 0.5),
            ..stereo_model.get_true_intrinsics(REPORTED)
        };
        let mut framebuffer = match self.fruit_depth_override_mm {
            Some(_) => Framebuffer::with_face_ids(REPORTED.width, REPORTED.height),
            None => Framebuffer::depth_only(REPORTED.width, REPORTED.height),
        };
        let mut instances = self.collect_instances();
        instances.retain(|instance| self.has_stereo_depth(instance.mesh));
        let view = View::from_camera(self.camera.optical_frame(), &intrinsics);
        view.draw_meshes(&instances, &mut framebuffer);
        let mut depth_mm =
            stereo_model.measure_depths::<FACTOR>(&framebuffer.reversed_z, &mut self.create_rng());
        self.override_fruit_depths(&mut depth_mm, &framebuffer);
        DepthFrame { exposed_at: self.timestamp, intrinsics: REPORTED, depth_mm }
    }

    /// Renders the RGB-D frame, and returns it with the visible region of each fruit.
    pub(crate) fn render_with_fruit_regions(&self) -> (Frame, Vec<FruitRegion>) {
        let (frame, framebuffer) = self.render_with_framebuffer();
        let mut regions = vec![FruitRegion::EMPTY; self.scene().fruit_count];
        for (pixel_index, face_id) in framebuffer.face_ids.iter().enumerate() {
            if let Some(fruit_index) = self.get_fruit_index(*face_id) {
                let x = pixel_index % framebuffer.width;
                let y = pixel_index / framebuffer.width;
                regions[fruit_index].add_pixel(x as f32, y as f32);
            }
        }
        (frame, regions)
    }

    fn render_with_framebuffer(&self) -> (Frame, Framebuffer) {
        let RenderScene { stereo_model, lighting, .. } = self.scene();
        let mut rng = self.create_rng();
        let intrinsics = stereo_model.get_true_intrinsics(INTRINSICS);
        let view = View::from_camera(self.camera.optical_frame(), &intrinsics);
        let instances = self.collect_instances();
        let (depth_instances, color_only_instances): (Vec<_>, Vec<_>) =
            instances.iter().partition(|instance| self.has_stereo_depth(instance.mesh));

        let mut framebuffer = Framebuffer::with_face_ids(INTRINSICS.width, INTRINSICS.height);
        view.draw_meshes(&depth_instances, &mut framebuffer);
        let mut depth_mm = stereo_model.measure_depths::<1>(&framebuffer.reversed_z, &mut rng);
        self.override_fruit_depths(&mut depth_mm, &framebuffer);
        view.draw_meshes(&color_only_instances, &mut framebuffer);

        let rgb = Shader::new(&instances, &view, lighting).shade_image(&framebuffer);
        let mut rgb = apply_motion_blur(rgb, framebuffer.width, self.compute_motion_blur_px());
        add_sensor_noise(&mut rgb, framebuffer.width, lighting.noise_sigma, rng.random());
        (Frame { exposed_at: self.timestamp, intrinsics: INTRINSICS, rgb, depth_mm }, framebuffer)
    }

    /// The noise depends only on the seed and the exposure time, so the order of rendering is irrelevant.
    fn create_rng(&self) -> ChaCha8Rng {
        let time_bits = (self.exposed_at.as_micros() as u64).rotate_left(32);
        RngStream::CameraNoise.create_rng(self.scene().seed ^ time_bits)
    }

    /// Returns the meshes that have a pose, in order of increasing mesh index.
    fn collect_instances(&self) -> Vec<MeshInstance<'_>> {
        let target = self.target.iter().map(|(mesh, pose)| (mesh.as_ref(), Some(*pose)));
        self.main
            .iter_meshes()
            .chain(target)
            .chain(self.stations.iter().flat_map(PosedScene::iter_meshes))
            .enumerate()
            .filter_map(|(index, (mesh, pose))| {
                Some(MeshInstance { index, mesh, pose: pose?.cast() })
            })
            .collect()
    }

    /// Whether stereo matching can measure `mesh`. Every wire runs along the y axis.
    fn has_stereo_depth(&self, mesh: &Mesh) -> bool {
        let max_cosine = MIN_WIRE_BASELINE_ANGLE_DEG.to_radians().cos();
        !mesh.is_wire || self.camera.baseline_direction().y.abs() < max_cosine
    }

    fn get_fruit_index(&self, face_id: u32) -> Option<usize> {
        let mesh_index = get_mesh_index(face_id);
        (face_id != NO_FACE && mesh_index < self.scene().fruit_count).then_some(mesh_index)
    }

    fn override_fruit_depths(&self, depths_mm: &mut [f32], framebuffer: &Framebuffer) {
        let Some(override_mm) = self.fruit_depth_override_mm else { return };
        for (depth_mm, face_id) in depths_mm.iter_mut().zip(&framebuffer.face_ids) {
            if self.get_fruit_index(*face_id).is_some() {
                *depth_mm = override_mm;
            }
        }
    }

    /// Returns the image motion in x and y during the exposure.
    fn compute_motion_blur_px(&self) -> [f32; 2] {
        let centre_px = INTRINSICS.centre_px;
        let point = self.camera.to_base(INTRINSICS.back_project(centre_px, MOTION_BLUR_DEPTH_MM));
        let previous_px =
            INTRINSICS.project(self.previous_camera.to_optical(&point)).unwrap_or(centre_px);
        array::from_fn(|axis| {
            let velocity_px_s = (previous_px[axis] - centre_px[axis]) / TIME_STEP_S;
            velocity_px_s as f32 * self.scene().lighting.exposure_time_s
        })
    }
}
