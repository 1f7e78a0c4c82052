//! `pickctl dry-run`: plans picks from a live or recorded camera, without moving the arm.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use detector::{Detection, Rect, image_io};
use geometry::{Frame, Joints};
use perception::FrameProcessor;
use pickd::backend;
use pickd::drivers::capture_next_frame;
use pickd::drivers::recorded_camera::{RecordedCamera, RecordedCameraWriter};
use pickd::dry_run::{DryRun, Plan, PlannedPick};
use pickd::overwrite::OverwritePolicy;
use settings::{CalibrationFile, Settings};

use crate::output;
use crate::path_args::RigArgs;

const MAX_JOINT_ANGLE_DEG: f64 = 360.0;
const SVO_EXTENSIONS: [&str; 2] = ["svo", "svo2"];

#[derive(clap::Args)]
pub struct Args {
    /// A recorded camera's directory, or an SVO file [default: the live camera]
    source: Option<PathBuf>,
    #[command(flatten)]
    rig: RigArgs,
    /// Maximum number of frames
    #[arg(long = "frames", value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=1000))]
    max_frame_count: u16,
    /// Joint angles for frames that have none recorded [default: the survey pose]
    #[arg(long, value_name = "J1,…,J6", allow_hyphen_values = true, value_parser = parse_joints)]
    joints: Option<Joints>,
    /// Read the bounding boxes from labels/STEM.txt of the recorded camera, instead of detecting them
    #[arg(long = "labels", requires = "source")]
    use_labels: bool,
    /// Save the frames in this directory, as a recorded camera
    #[arg(long = "save", value_name = "DIR")]
    save_directory: Option<PathBuf>,
    /// Save the last frame as this image, annotated with its detections and the planned approaches
    #[arg(long = "draw", value_name = "FILE")]
    annotated_image_path: Option<PathBuf>,
    #[command(flatten)]
    overwrite: OverwritePolicy,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn parse_joints(text: &str) -> Result<Joints, &'static str> {
    let parse_angle = |field: &str| {
        field.trim().parse().ok().filter(|angle_deg: &f64| angle_deg.abs() <= MAX_JOINT_ANGLE_DEG)
    };
    let angles_deg: Option<Vec<f64>> = text.split(',').map(parse_angle).collect();
    angles_deg
        .and_then(|angles_deg| angles_deg.try_into().ok())
        .map(Joints)
        .ok_or("expected six comma-separated angles, each from -360 to 360 degrees")
}

struct ProcessedFrame {
    frame: Frame,
    detections: Vec<Detection>,
    joints: Joints,
}

/// Saves, corrects, detects and tracks each frame.
struct FramePipeline<'a> {
    settings: &'a Settings,
    /// The pose of frames that have no recorded joints.
    default_joints: Joints,
    frame_processor: FrameProcessor,
    dry_run: DryRun,
    writer: Option<RecordedCameraWriter>,
    last_frame: Option<ProcessedFrame>,
}

impl<'a> FramePipeline<'a> {
    fn new(settings: &'a Settings, args: &Args) -> anyhow::Result<Self> {
        Ok(Self {
            settings,
            default_joints: args.joints.unwrap_or(settings.survey_pose()),
            frame_processor: FrameProcessor::new(settings)?,
            dry_run: DryRun::new(settings),
            writer: args.save_directory.as_deref().map(RecordedCameraWriter::create).transpose()?,
            last_frame: None,
        })
    }

    /// Adds an uncorrected frame. `labels` replace the detector's output.
    fn add_frame(
        &mut self,
        mut frame: Frame,
        recorded_joints: Option<Joints>,
        labels: Option<Vec<Rect>>,
    ) -> anyhow::Result<()> {
        let joints = recorded_joints.unwrap_or(self.default_joints);
        if let Some(writer) = &mut self.writer {
            writer.add_frame(&frame, joints)?;
        }
        self.settings.calibration.correct_frame(
            &mut frame.intrinsics,
            &mut frame.depth_mm,
            &mut frame.exposed_at,
        );
        let balanced_frame = self.frame_processor.balance_frame(&frame);
        let detections = match labels {
            Some(rects) => {
                let class = self.frame_processor.find_pick_class();
                let class = class.context("--labels needs a class in detector.pick_classes")?;
                rects
                    .into_iter()
                    .map(|rect| Detection { class, score: 1.0, rect, keypoints: None })
                    .collect()
            }
            None => self.frame_processor.detect(balanced_frame)?,
        };
        let observation = self.frame_processor.process_frame(balanced_frame, &detections);
        self.dry_run.add_frame(observation, joints);
        self.last_frame = Some(ProcessedFrame { frame, detections, joints });
        Ok(())
    }

    fn read_recorded_camera(&mut self, directory: &Path, args: &Args) -> anyhow::Result<()> {
        let camera = RecordedCamera::open(directory)?;
        let frame_labels = if args.use_labels { camera.read_labels()? } else { Vec::new() };
        let mut frame_labels = frame_labels.into_iter();
        for entry in camera.read_frames().take(args.max_frame_count.into()) {
            let (frame, joints) = entry?;
            self.add_frame(frame, joints, frame_labels.next())?;
        }
        Ok(())
    }

    /// Reads `svo_path` through the camera driver, or without it the live camera.
    #[tokio::main(flavor = "current_thread")]
    async fn read_camera(&mut self, svo_path: Option<&Path>, args: &Args) -> anyhow::Result<()> {
        let print_notice = |notice: &str| eprintln!("{notice}");
        let mut camera = backend::open_camera(self.settings, svo_path, print_notice).await?;
        for _ in 0..args.max_frame_count {
            let Some(frame) = capture_next_frame(camera.as_mut()).await? else { break };
            self.add_frame(frame, None, None)?;
        }
        Ok(())
    }
}

pub fn run_subcommand(socket_path: &Path, args: &Args) -> anyhow::Result<()> {
    args.overwrite.check_files(&args.annotated_image_path)?;
    if let Some(directory) = &args.save_directory {
        args.overwrite.check_file(directory.join("camera.json"))?;
    }
    let (settings, calibration_file) = args.rig.load_real_rig(socket_path)?;
    print_settings_warnings(&settings, &calibration_file);

    let mut pipeline = FramePipeline::new(&settings, args)?;
    match args.source.as_deref() {
        Some(directory) if directory.is_dir() => pipeline.read_recorded_camera(directory, args)?,
        Some(path) if args.use_labels => {
            bail!("{}: --labels needs a recorded camera's directory", path.display())
        }
        Some(path) => {
            check_svo_file(path)?;
            pipeline.read_camera(Some(path), args)?;
        }
        None => pipeline.read_camera(None, args)?,
    }
    let ProcessedFrame { frame, detections, joints } =
        pipeline.last_frame.context("the source has no frames")?;
    let plan = pipeline.dry_run.plan_picks();
    if let Some(path) = &args.annotated_image_path {
        let camera_pose = settings.build_calibrated_robot().build_collision_model(&joints).camera;
        let class_names = pipeline.frame_processor.classes();
        let image = plan.annotate_frame(&frame, &detections, class_names, &camera_pose);
        image_io::save(&image.into(), path)?;
    }
    if args.json { output::print_json(&plan) } else { print_plan(&plan) }
}

fn print_settings_warnings(settings: &Settings, calibration_file: &CalibrationFile) {
    if let Some(missing_steps) =
        settings.calibration.describe_missing_steps(&settings.build_nominal_robot())
    {
        let path = calibration_file.path();
        eprintln!("positions are approximate, since {missing_steps} ({})", path.display());
    }
    if let Some(unstated_keys) = settings.describe_unstated_keys() {
        eprintln!(
            "this plan assumes the reference tool and stalks that it can cut, and a rig would not \
             start: {unstated_keys}"
        );
    }
}

fn check_svo_file(path: &Path) -> anyhow::Result<()> {
    path.metadata().with_context(|| path.display().to_string())?;
    let extension = path.extension().unwrap_or_default();
    ensure!(
        SVO_EXTENSIONS.iter().any(|expected| extension.eq_ignore_ascii_case(expected)),
        "{}: neither a recorded camera's directory nor an SVO file",
        path.display()
    );
    Ok(())
}

fn print_plan(Plan { picks, skipped }: &Plan) -> anyhow::Result<()> {
    for pick in picks {
        print_pick(pick)?;
    }
    for fruit in skipped {
        output::print_line(fruit)?;
    }
    output::print_line(format_args!(
        "{} to pick, {} to skip; nothing has moved",
        picks.len(),
        skipped.len()
    ))
}

fn print_pick(pick: &PlannedPick) -> anyhow::Result<()> {
    let PlannedPick { id, position_mm, width_mm, joints, approach_s, .. } = pick;
    let [start_mm, end_mm] = pick.insertion_line_mm;
    let [yaw_deg, pitch_deg] = pick.yaw_pitch_deg;
    output::print_line(format_args!(
        "pick fruit {id} at {position_mm:?}, {width_mm} mm wide\n  \
         insertion from {start_mm:?} to {end_mm:?}, at {yaw_deg}° left and {pitch_deg}° up\n  \
         joints {:?} after {approach_s} s",
        joints.0
    ))
}
