//! Lists, decodes, encodes and resizes images.
//!
//! The codecs of `image` are generic, and are compiled again in each crate that calls them. The other
//! crates therefore call these functions.

use std::io::Cursor;
use std::path::{Path, PathBuf};

use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::PngEncoder;
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, RgbImage, RgbaImage};

use crate::error::PathContext;
use crate::kernels::triangle_filter::{ResampleFilter, resize_rgb};
use crate::model::MAX_INPUT_PX;
use crate::{Error, Rect, Result};

/// Larger images are rejected by their header, before decoding.
const MAX_MEGAPIXELS: u64 = 250;
/// Photo formats that are not decoded. Such files are listed, so that they are reported and not skipped.
const UNSUPPORTED_EXTENSIONS: [&str; 9] =
    ["heic", "heif", "hif", "jxl", "dng", "cr2", "cr3", "nef", "arw"];
const JPEG_END_MARKER: [u8; 2] = [0xFF, 0xD9];
/// Arbitrary entropy-coded data that holds no marker.
const JPEG_TEST_PADDING: [u8; 4] = [0x5A; 4];

/// Borrowed 8-bit RGB pixels, in row-major order.
#[derive(Clone, Copy)]
pub struct RgbView<'a> {
    width: u32,
    height: u32,
    rgb: &'a [u8],
}

impl<'a> RgbView<'a> {
    /// # Panics
    /// If `rgb` is empty, or is not three bytes for each pixel.
    pub fn new(width: u32, height: u32, rgb: &'a [u8]) -> Self {
        assert!(!rgb.is_empty());
        assert!(rgb.len() == 3 * width as usize * height as usize);
        Self { width, height, rgb }
    }

    /// The pixels.
    pub fn rgb(&self) -> &'a [u8] {
        self.rgb
    }

    /// The width and the height.
    pub fn size(&self) -> (u32, u32) {
        (self.width, self.height)
    }

    /// The box that covers the whole image.
    pub fn bounds(&self) -> Rect {
        Rect::new(0.0, 0.0, self.width as f32, self.height as f32)
    }

    /// The image's size after scaling by [`compute_fitting_scale`].
    pub fn compute_fitted_size(&self, side_px: u32) -> (u32, u32) {
        let scale = compute_fitting_scale((self.width, self.height), side_px);
        let scaled = |side: u32| ((f64::from(side) * scale).round() as u32).max(1);
        (scaled(self.width), scaled(self.height))
    }

    /// A copy resized to `width` by `height`.
    pub fn resized(self, (width, height): (u32, u32)) -> RgbImage {
        let mut copy = RgbImage::new(width, height);
        resize(self, self.bounds(), &mut copy);
        copy
    }
}

impl<'a> From<&'a RgbImage> for RgbView<'a> {
    fn from(image: &'a RgbImage) -> Self {
        Self::new(image.width(), image.height(), image.as_raw())
    }
}

/// The scale that makes an image's longer side `side_px`. For a panorama it is raised until the
/// shorter side is half of `side_px`, so that fruit stays detectable.
pub fn compute_fitting_scale((width, height): (u32, u32), side_px: u32) -> f64 {
    let [longer, shorter, side] = [width.max(height), width.min(height), side_px].map(f64::from);
    (side / longer).max((side / 2.0 / shorter).min(MAX_INPUT_PX as f64 / longer))
}

/// Resizes the `region` of `source` to fill `target`, with a bilinear filter.
pub fn resize(source: RgbView, region: Rect, target: &mut RgbImage) {
    if target.is_empty() {
        return;
    }
    let [left, top, right, bottom] = region.intersection(&source.bounds()).edges().map(f64::from);
    let horizontal =
        ResampleFilter::new(source.width as usize, left..right, target.width() as usize);
    let vertical =
        ResampleFilter::new(source.height as usize, top..bottom, target.height() as usize);
    resize_rgb(source.rgb, 3 * source.width as usize, &horizontal, &vertical, target);
}

/// Decodes an image, applies its EXIF orientation, and composites any transparency onto white.
pub fn open(file: &Path) -> Result<RgbImage> {
    Ok(open_with_orientation(file)?.0)
}

/// As [`open`], but downscaled to fit a network input of `side_px`. Never upscales.
pub fn open_downscaled(file: &Path, side_px: u32) -> Result<RgbImage> {
    let image = open(file)?;
    let view = RgbView::from(&image);
    let fitted = RgbView::from(&image).compute_fitted_size(side_px);
    Ok(if fitted.0 < image.width() { view.resized(fitted) } else { image })
}

/// As [`open`], and also returns the EXIF orientation that was applied.
pub fn open_with_orientation(file: &Path) -> Result<(RgbImage, Orientation)> {
    let (image, orientation) = decode(file)?;
    if !image.has_alpha() {
        return Ok((image.into_rgb8(), orientation));
    }
    let image = image.into_rgba8();
    let on_white = RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [red, green, blue, alpha] = image[(x, y)].0.map(u32::from);
        [red, green, blue].map(|channel| (255 - (255 - channel) * alpha / 255) as u8).into()
    });
    Ok((on_white, orientation))
}

/// Decodes an image with its alpha channel, downscaled so that no side exceeds `side_px`.
pub fn open_cutout(file: &Path, side_px: u32) -> Result<RgbaImage> {
    let (image, _) = decode(file)?;
    let is_large = image.width().max(image.height()) > side_px;
    Ok(if is_large { image.thumbnail(side_px, side_px) } else { image }.into_rgba8())
}

/// Decodes an image in its own pixel format, and applies its EXIF orientation, which it also returns.
pub fn decode(file: &Path) -> Result<(DynamicImage, Orientation)> {
    let bytes = std::fs::read(file).with_path(file)?;
    let format = image::guess_format(&bytes).ok();
    if format.is_none() && has_unsupported_extension(file) {
        return Err(Error::file(
            file,
            "this image format is not read; convert it to JPEG, for a HEIC file with `heif-convert IN.HEIC OUT.jpg`",
        ));
    }
    if format != Some(ImageFormat::Jpeg) || has_end_marker(&bytes) {
        return decode_bytes(&bytes, file);
    }
    // The decoder invents missing pixels. If none is missing, the bytes that follow cannot change the image.
    let [unpadded, padded] = [&[][..], &JPEG_TEST_PADDING]
        .map(|padding| decode_bytes(&[&bytes, padding, &JPEG_END_MARKER].concat(), file).ok());
    unpadded.filter(|decoded| Some(decoded) == padded.as_ref()).ok_or_else(|| {
        Error::file(file, "truncated JPEG: the file ends before its last pixel; copy it again")
    })
}

/// As [`decode`], from memory. `file` names the source of `bytes` in errors.
pub fn decode_bytes(bytes: &[u8], file: &Path) -> Result<(DynamicImage, Orientation)> {
    let unreadable = |cause: image::ImageError| {
        Error::file(file, format!("not a readable JPEG, PNG, WebP, BMP or TIFF image: {cause}"))
    };
    let mut reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format().with_path(file)?;
    reader.no_limits();
    let mut decoder = reader.into_decoder().map_err(unreadable)?;
    let (width, height) = decoder.dimensions();
    if !(1..=MAX_MEGAPIXELS * 1_000_000).contains(&(u64::from(width) * u64::from(height))) {
        let cause = format!("{width}×{height} is empty or over {MAX_MEGAPIXELS} megapixels");
        return Err(Error::file(file, cause));
    }
    let orientation = decoder.orientation().map_err(unreadable)?;
    let mut image = DynamicImage::from_decoder(decoder).map_err(unreadable)?;
    image.apply_orientation(orientation);
    Ok((image, orientation))
}

/// Writes `image` in the format that the extension of `file` names.
pub fn save(image: &DynamicImage, file: &Path) -> Result<()> {
    image.save(file).with_path(file)
}

/// Encodes `image` as JPEG, with a `quality` from 1 to 100.
pub fn encode_jpeg(image: &RgbImage, quality: u8) -> image::ImageResult<Vec<u8>> {
    let mut bytes = Vec::new();
    image.write_with_encoder(JpegEncoder::new_with_quality(&mut bytes, quality))?;
    Ok(bytes)
}

/// Encodes `image` as PNG.
pub fn encode_png(image: &RgbImage) -> image::ImageResult<Vec<u8>> {
    let mut bytes = Vec::new();
    image.write_with_encoder(PngEncoder::new(&mut bytes))?;
    Ok(bytes)
}

fn has_end_marker(jpeg: &[u8]) -> bool {
    // Skip the header segments, since an embedded thumbnail has its own end-of-image marker.
    let mut rest = &jpeg[2..];
    while let [0xFF, 0xC0..=0xD9 | 0xDB..=0xFE, high, low, ..] = *rest {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    rest.windows(2).rev().any(|pair| pair == JPEG_END_MARKER)
}

/// Lists the images under `directory`, recursively, sorted by name. Hidden files are skipped.
pub fn list(directory: &Path) -> Result<Vec<PathBuf>> {
    Ok(list_files(directory)?.into_iter().filter(|file| is_image(file)).collect())
}

/// As [`list`], but in natural sort order, so that 10 comes after 9.
pub fn list_in_natural_order(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut files = list(directory)?;
    files.sort_by_cached_key(|file| {
        let segments = file
            .as_os_str()
            .as_encoded_bytes()
            .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        let padding_len = |segment: &[u8]| {
            if segment[0].is_ascii_digit() { 20_usize.saturating_sub(segment.len()) } else { 0 }
        };
        segments
            .flat_map(|segment| {
                std::iter::repeat_n(b'0', padding_len(segment)).chain(segment.to_ascii_lowercase())
            })
            .collect::<Vec<_>>()
    });
    Ok(files)
}

/// Whether the extension of `file` is that of an image, in a format that is decoded or not.
pub fn is_image(file: &Path) -> bool {
    ImageFormat::from_path(file).is_ok() || has_unsupported_extension(file)
}

fn has_unsupported_extension(file: &Path) -> bool {
    let extension = file.extension().unwrap_or_default();
    UNSUPPORTED_EXTENSIONS.iter().any(|unsupported| extension.eq_ignore_ascii_case(unsupported))
}

/// As [`list`], for files of any type.
pub fn list_files(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries =
        walkdir::WalkDir::new(directory).follow_links(true).sort_by_file_name().into_iter();
    let is_visible = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let mut files = Vec::new();
    for entry in entries.filter_entry(is_visible) {
        // An entry that cannot be followed is listed, so that opening it reports the cause.
        let path = match entry {
            Ok(entry) if entry.file_type().is_dir() => continue,
            Ok(entry) => entry.into_path(),
            Err(error) if error.loop_ancestor().is_some() => continue,
            Err(error) => match error.path().filter(|path| !path.is_dir() && error.depth() > 0) {
                Some(path) => path.to_owned(),
                None => return Err(Error::file(directory, error)),
            },
        };
        files.push(path);
    }
    Ok(files)
}
