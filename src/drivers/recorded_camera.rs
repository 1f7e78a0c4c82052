//! A recorded camera: a directory with `camera.json`, and images in `colour/` and `depth/`.
//!
//! Colour and depth images are paired in the natural order of their names. A depth image is 16-bit
//! greyscale, in units of `depth_unit_mm`. The ZED SDK's flat export, with `left*` and `depth*` files beside
//! `camera.json`, is read too.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use detector::{Rect, image_io};
use files::WORLD_READABLE_MODE;
use geometry::{Frame, Intrinsics, Joints};
use image::{DynamicImage, ImageBuffer, Luma};
use serde::{Deserialize, Serialize};

use super::intrinsics_format::{IntrinsicsV1, check_image_size};
use super::recorded_labels::{list_label_files, read_boxes};
use crate::overlay;

const FORMAT_VERSION: u32 = 1;
const METADATA_FILE: &str = "camera.json";
const COLOR_DIRECTORY: &str = "colour";
/// The names that other tools give to [`COLOR_DIRECTORY`].
const COLOR_DIRECTORY_ALIASES: &[&str] = &["color", "rgb"];
const DEPTH_DIRECTORY: &str = "depth";
/// The file name prefixes of a flat export.
const FLAT_COLOR_PREFIX: &str = "left";
const FLAT_DEPTH_PREFIX: &str = "depth";
const LABEL_DIRECTORY: &str = "labels";
/// The files have no timestamps, so frames are given this spacing.
const FRAME_PERIOD: Duration = Duration::from_millis(100);
/// The depth unit of the writer. With 16 bits, its range is 6.5 m.
const WRITER_DEPTH_UNIT_MM: f32 = 0.1;

/// Reserved pixel values of a depth image.
const DEPTH_INVALID: u16 = 0;
const DEPTH_TOO_NEAR: u16 = 1;
const DEPTH_TOO_FAR: u16 = u16::MAX;

/// Plausibility limits, which catch values in the wrong unit.
const FOCAL_LENGTH_RANGE_PX: RangeInclusive<f64> = 10.0..=1e5;
const BASELINE_RANGE_MM: RangeInclusive<f64> = 5.0..=1000.0;
const DEPTH_UNIT_RANGE_MM: RangeInclusive<f64> = 0.02..=10.0;

/// The contents of `camera.json`. The field names are its keys.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct MetadataV1 {
    format: u32,
    intrinsics: IntrinsicsV1,
    depth_unit_mm: f32,
    /// The arm's joint angles at each frame, by the file stem of its colour image.
    #[serde(default)]
    joints: BTreeMap<String, JointAnglesV1>,
}

/// J1 to J6, in degrees.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct JointAnglesV1(#[serde(deserialize_with = "geometry::deserialize_exact_array")] [f64; 6]);

impl MetadataV1 {
    fn read(path: &Path) -> anyhow::Result<Self> {
        let context = || path.display().to_string();
        let metadata: Self =
            serde_json::from_str(&files::read_text(path)?).with_context(context)?;
        metadata.validate().with_context(context)?;
        Ok(metadata)
    }

    fn validate(&self) -> anyhow::Result<()> {
        ensure!(self.format == FORMAT_VERSION, "format {} needs a newer pickd", self.format);
        let intrinsics = Intrinsics::from(self.intrinsics);
        for focal_px in intrinsics.focal_px {
            check_range("focal_px", focal_px, &FOCAL_LENGTH_RANGE_PX)?;
        }
        check_range("baseline_mm", intrinsics.baseline_mm, &BASELINE_RANGE_MM)?;
        check_range("depth_unit_mm", self.depth_unit_mm, &DEPTH_UNIT_RANGE_MM)?;
        check_image_size(&intrinsics)
    }
}

fn check_range(
    key: &str,
    value: impl Into<f64> + Copy + std::fmt::Display,
    range: &RangeInclusive<f64>,
) -> anyhow::Result<()> {
    ensure!(
        range.contains(&value.into()),
        "{key} must be from {} to {}, but is {value}",
        range.start(),
        range.end()
    );
    Ok(())
}

/// The two image files of one frame.
struct FramePaths {
    color: PathBuf,
    depth: PathBuf,
}

/// A recorded camera whose metadata and file names have been validated.
pub struct RecordedCamera {
    directory: PathBuf,
    metadata: MetadataV1,
    frames: Vec<FramePaths>,
}

impl RecordedCamera {
    /// Reads `camera.json` in `directory`, and pairs the colour and depth images.
    pub fn open(directory: &Path) -> anyhow::Result<Self> {
        let metadata = MetadataV1::read(&directory.join(METADATA_FILE))?;
        let (color_paths, depth_paths) = list_images(directory)?;
        ensure!(
            color_paths.len() == depth_paths.len() && !color_paths.is_empty(),
            "{}: found {} colour images and {} depth images; the counts must be equal and not zero",
            directory.display(),
            color_paths.len(),
            depth_paths.len()
        );
        let pairs = color_paths.into_iter().zip(depth_paths);
        let frames = pairs.map(|(color, depth)| FramePaths { color, depth }).collect();
        let camera = Self { directory: directory.to_owned(), metadata, frames };
        camera.check_file_names()?;
        Ok(camera)
    }

    /// Fails if the file stems show that a frame would get another frame's depth, or lose its joints.
    fn check_file_names(&self) -> anyhow::Result<()> {
        let color_stems: BTreeSet<&str> =
            self.frames.iter().map(|paths| get_file_stem(&paths.color)).collect();
        for FramePaths { color, depth } in &self.frames {
            let depth_stem = get_file_stem(depth);
            ensure!(
                get_file_stem(color) == depth_stem || !color_stems.contains(depth_stem),
                "{} would be paired with {}; an image is missing from each directory",
                color.display(),
                depth.display()
            );
        }
        let joints = &self.metadata.joints;
        if let Some(missing_key) = color_stems.iter().find(|stem| !joints.contains_key(**stem))
            && let Some(unused_key) = joints.keys().find(|key| !color_stems.contains(key.as_str()))
        {
            bail!(
                "{}: joints has `{unused_key}`, which is the stem of no colour image, and lacks \
                 `{missing_key}`",
                self.directory.join(METADATA_FILE).display()
            );
        }
        Ok(())
    }

    /// Reads the boxes of each frame from `labels/STEM.txt`. As in a YOLO dataset, a frame with no
    /// label file has no fruit.
    pub fn read_labels(&self) -> anyhow::Result<Vec<Vec<Rect>>> {
        let color_stems = self.frames.iter().map(|paths| get_file_stem(&paths.color));
        let frame_indices: BTreeMap<String, usize> =
            color_stems.map(str::to_lowercase).zip(0..).collect();
        let mut boxes = vec![Vec::new(); self.frames.len()];
        for path in list_label_files(&find_subdirectory(&self.directory, LABEL_DIRECTORY, &[])?)? {
            let stem = get_file_stem(&path);
            let frame_index = frame_indices.get(&stem.to_lowercase()).with_context(|| {
                format!("{}: no colour image has the stem `{stem}`", path.display())
            })?;
            boxes[*frame_index] = read_boxes(&path, &self.metadata.intrinsics.into())?;
        }
        Ok(boxes)
    }

    /// Reads each frame lazily, with the arm's joint angles if `camera.json` lists them.
    pub fn read_frames(&self) -> impl Iterator<Item = anyhow::Result<(Frame, Option<Joints>)>> {
        self.frames.iter().zip(0..).map(|(paths, frame_index)| {
            let frame = self.read_frame(paths, frame_index * FRAME_PERIOD)?;
            let angles = self.metadata.joints.get(get_file_stem(&paths.color));
            Ok((frame, angles.map(|angles| Joints(angles.0))))
        })
    }

    fn read_frame(&self, paths: &FramePaths, exposed_at: Duration) -> anyhow::Result<Frame> {
        let intrinsics = Intrinsics::from(self.metadata.intrinsics);
        let color_image = image_io::open(&paths.color)?;
        let (depth_image, _) = image_io::decode(&paths.depth)?;
        let DynamicImage::ImageLuma16(depth_image) = depth_image else {
            bail!("{}: a depth image must be 16-bit greyscale", paths.depth.display());
        };
        check_dimensions(&paths.color, color_image.dimensions(), &intrinsics)?;
        check_dimensions(&paths.depth, depth_image.dimensions(), &intrinsics)?;
        let depth_mm = depth_image.iter().map(|&value| match value {
            DEPTH_INVALID => f32::NAN,
            DEPTH_TOO_NEAR => f32::NEG_INFINITY,
            DEPTH_TOO_FAR => f32::INFINITY,
            _ => f32::from(value) * self.metadata.depth_unit_mm,
        });
        let depth_mm = depth_mm.collect();
        Ok(Frame { exposed_at, intrinsics, rgb: color_image.into_raw(), depth_mm })
    }
}

/// Lists the colour images and the depth images, from subdirectories or else from a flat export.
fn list_images(directory: &Path) -> anyhow::Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let color_directory =
        match find_subdirectory(directory, COLOR_DIRECTORY, COLOR_DIRECTORY_ALIASES) {
            Ok(color_directory) => color_directory,
            Err(error) => return list_flat_export(directory)?.ok_or(error),
        };
    let depth_directory = find_subdirectory(directory, DEPTH_DIRECTORY, &[])?;
    Ok((
        image_io::list_in_natural_order(&color_directory)?,
        image_io::list_in_natural_order(&depth_directory)?,
    ))
}

/// Pairs each `leftN` image with `depthN`. Returns `None` if `directory` has no `left*` image.
fn list_flat_export(directory: &Path) -> anyhow::Result<Option<(Vec<PathBuf>, Vec<PathBuf>)>> {
    let paths = image_io::list_in_natural_order(directory)?;
    let select = |prefix: &str| -> (Vec<String>, Vec<PathBuf>) {
        let numbered =
            paths.iter().filter(|path| path.parent() == Some(directory)).filter_map(|path| {
                let number = get_file_stem(path).to_lowercase().strip_prefix(prefix)?.to_owned();
                Some((number, path.clone()))
            });
        numbered.unzip()
    };
    let (color_numbers, color_paths) = select(FLAT_COLOR_PREFIX);
    let (depth_numbers, depth_paths) = select(FLAT_DEPTH_PREFIX);
    if color_paths.is_empty() {
        return Ok(None);
    }
    let color_numbers = BTreeSet::from_iter(color_numbers);
    if let Some(number) =
        color_numbers.symmetric_difference(&BTreeSet::from_iter(depth_numbers)).next()
    {
        bail!(
            "{}: only one of the images {FLAT_COLOR_PREFIX}{number} and {FLAT_DEPTH_PREFIX}{number} exists",
            directory.display()
        );
    }
    Ok(Some((color_paths, depth_paths)))
}

fn check_dimensions(
    path: &Path,
    (width, height): (u32, u32),
    intrinsics: &Intrinsics,
) -> anyhow::Result<()> {
    ensure!(
        width as usize == intrinsics.width && height as usize == intrinsics.height,
        "{}: the image is {width}×{height}, but {METADATA_FILE} states {}×{}",
        path.display(),
        intrinsics.width,
        intrinsics.height
    );
    Ok(())
}

fn get_file_stem(path: &Path) -> &str {
    path.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default()
}

/// Finds the entry of `directory` that is called `name` or one of `aliases`, ignoring letter case.
fn find_subdirectory(directory: &Path, name: &str, aliases: &[&str]) -> anyhow::Result<PathBuf> {
    let entries = std::fs::read_dir(directory).with_context(|| directory.display().to_string())?;
    let entry = entries.flatten().find(|entry| {
        let mut names = std::iter::once(&name).chain(aliases);
        names.any(|name| entry.file_name().eq_ignore_ascii_case(name))
    });
    let entry = entry
        .with_context(|| format!("{}: the directory `{name}` is missing", directory.display()))?;
    Ok(entry.path())
}

/// Writes a directory that [`RecordedCamera`] can open.
pub struct RecordedCameraWriter {
    directory: PathBuf,
    joints: BTreeMap<String, JointAnglesV1>,
}

impl RecordedCameraWriter {
    /// Fails if `directory` already contains a recorded camera.
    pub fn create(directory: &Path) -> anyhow::Result<Self> {
        std::fs::create_dir_all(directory)
            .and_then(|()| std::fs::create_dir(directory.join(COLOR_DIRECTORY)))
            .and_then(|()| std::fs::create_dir(directory.join(DEPTH_DIRECTORY)))
            .with_context(|| {
                format!("{}: cannot start a new recording there", directory.display())
            })?;
        Ok(Self { directory: directory.to_owned(), joints: BTreeMap::new() })
    }

    /// Writes both images and updates `camera.json`, so the directory is valid after each call.
    pub fn add_frame(&mut self, frame: &Frame, joints: Joints) -> anyhow::Result<()> {
        let stem = format!("{:06}", self.joints.len());
        let file_name = format!("{stem}.png");
        self.joints.insert(stem, JointAnglesV1(joints.0));
        self.write_images(frame, &file_name)
            .and_then(|()| self.write_metadata(frame.intrinsics))
            .with_context(|| self.directory.display().to_string())
    }

    fn write_images(&self, frame: &Frame, file_name: &str) -> anyhow::Result<()> {
        let width = frame.intrinsics.width as u32;
        let height = frame.intrinsics.height as u32;
        let color_path = self.directory.join(COLOR_DIRECTORY).join(file_name);
        image_io::save(&overlay::to_rgb_image(frame).into(), &color_path)?;
        let depth_values: Vec<u16> = frame.quantize_depth(WRITER_DEPTH_UNIT_MM).collect();
        let depth_image = ImageBuffer::<Luma<u16>, _>::from_raw(width, height, depth_values)
            .with_context(|| format!("the frame has fewer than {width}×{height} depth values"))?;
        let depth_path = self.directory.join(DEPTH_DIRECTORY).join(file_name);
        Ok(image_io::save(&depth_image.into(), &depth_path)?)
    }

    fn write_metadata(&self, intrinsics: Intrinsics) -> anyhow::Result<()> {
        let metadata = MetadataV1 {
            format: FORMAT_VERSION,
            intrinsics: intrinsics.into(),
            depth_unit_mm: WRITER_DEPTH_UNIT_MM,
            joints: self.joints.clone(),
        };
        let bytes = serde_json::to_vec_pretty(&metadata)?;
        let path = self.directory.join(METADATA_FILE);
        Ok(files::write_atomically(&path, &bytes, WORLD_READABLE_MODE)?)
    }
}
