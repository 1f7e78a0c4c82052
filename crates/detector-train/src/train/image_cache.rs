//! A cache of downscaled training images with their labels, which spills from memory to disk.

use std::borrow::Cow;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use image::RgbImage;
use rayon::prelude::*;

use super::perceptual_hash::DifferenceHash;
use crate::dataset::Sample;
use detector::error::PathContext;
use detector::image_io::{RgbView, decode_bytes, encode_jpeg};
use detector::{Error, Label, Result};

const JPEG_QUALITY: u8 = 95;
/// Images are decoded in parallel, in groups of this size.
const GROUP_LEN: usize = 32;

enum ImageStorage {
    Decoded(RgbImage),
    Jpeg(Vec<u8>),
    Spilled { start: u64, len: usize },
}

pub struct CachedImage {
    pub file: PathBuf,
    pub size: (u32, u32),
    /// In the pixels of the downscaled image.
    pub labels: Vec<Label>,
    pub dhash: DifferenceHash,
    storage: ImageStorage,
}

impl CachedImage {
    fn read(sample: &Sample, side_px: u32, compressed: bool) -> Result<Self> {
        let (original, labels) = sample.open()?;
        let original_size = original.dimensions();
        let fitted = RgbView::from(&original).compute_fitted_size(side_px);
        let image = if fitted.0 < original_size.0 {
            RgbView::from(&original).resized(fitted)
        } else {
            original
        };
        let size = image.dimensions();
        let scale_label = |label: &Label| {
            label.map(|rect| {
                rect.scaled(
                    size.0 as f32 / original_size.0 as f32,
                    size.1 as f32 / original_size.1 as f32,
                )
            })
        };
        let labels = labels.iter().map(scale_label).collect();
        let dhash = DifferenceHash::compute(&image);
        let storage = if compressed {
            ImageStorage::Jpeg(encode_jpeg(&image, JPEG_QUALITY).with_path(&sample.image)?)
        } else {
            ImageStorage::Decoded(image)
        };
        Ok(Self { file: sample.image.clone(), size, labels, dhash, storage })
    }
}

pub struct ImageCache {
    free_memory_bytes: usize,
    /// An unlinked file, so the OS reclaims it however the process exits.
    spill_file: File,
    spill_len: u64,
    model_file: PathBuf,
}

impl ImageCache {
    /// Images beyond `memory_bytes` are spilled to the directory of `model_file`.
    pub fn new(model_file: &Path, memory_bytes: usize) -> Result<Self> {
        let directory = std::path::absolute(model_file).with_path(model_file)?.with_file_name("");
        let spill_file = tempfile::tempfile_in(directory).map_err(|error| {
            let cause = format!("cannot create a file in its directory: {}", error.kind());
            Error::file(model_file, cause)
        })?;
        Ok(Self {
            free_memory_bytes: memory_bytes,
            spill_file,
            spill_len: 0,
            model_file: model_file.into(),
        })
    }

    /// Decodes `samples`, downscaled to `side_px`, and calls `progress` with the size of each
    /// finished group.
    pub fn add(
        &mut self,
        samples: &[Sample],
        side_px: u32,
        progress: &mut dyn FnMut(usize),
    ) -> Result<Vec<CachedImage>> {
        let mut entries = Vec::with_capacity(samples.len());
        for group in samples.chunks(GROUP_LEN) {
            let read = group
                .par_iter()
                .map(|sample| CachedImage::read(sample, side_px, self.free_memory_bytes == 0));
            for cached in read.collect::<Vec<_>>() {
                let cached = cached?;
                entries.push(CachedImage { storage: self.store(cached.storage)?, ..cached });
            }
            progress(group.len());
        }
        Ok(entries)
    }

    fn store(&mut self, storage: ImageStorage) -> Result<ImageStorage> {
        match &storage {
            ImageStorage::Decoded(image) => {
                self.free_memory_bytes = self.free_memory_bytes.saturating_sub(image.len())
            }
            ImageStorage::Jpeg(jpeg) => {
                let start = self.spill_len;
                self.spill_file.write_all_at(jpeg, start).with_path(&self.model_file)?;
                self.spill_len += jpeg.len() as u64;
                return Ok(ImageStorage::Spilled { start, len: jpeg.len() });
            }
            ImageStorage::Spilled { .. } => {}
        }
        Ok(storage)
    }

    pub fn load_image<'a>(&self, cached: &'a CachedImage) -> Result<Cow<'a, RgbImage>> {
        let decode = |jpeg: &[u8]| {
            let (image, _) = decode_bytes(jpeg, &cached.file)?;
            Ok(Cow::Owned(image.into_rgb8()))
        };
        match &cached.storage {
            ImageStorage::Decoded(image) => Ok(Cow::Borrowed(image)),
            ImageStorage::Jpeg(jpeg) => decode(jpeg),
            ImageStorage::Spilled { start, len } => {
                let mut jpeg = vec![0; *len];
                self.spill_file.read_exact_at(&mut jpeg, *start).with_path(&self.model_file)?;
                decode(&jpeg)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dataset::{Dataset, Split};
    use detector::dataset_writer;

    #[test]
    fn images_beyond_the_memory_limit_are_read_back_from_disk() {
        let directory = tempfile::tempdir().unwrap();
        dataset_writer::create(directory.path(), &["ripe"]).unwrap();
        for number in 0..2 * GROUP_LEN as u8 {
            let image = RgbImage::from_pixel(64, 32, [3 * number, 90, 200].into());
            dataset_writer::add(directory.path(), &format!("{number:02}"), &image, &[]).unwrap();
        }
        let samples =
            Dataset::open(directory.path()).unwrap().list_samples(Split::Train, &[]).unwrap();
        let mut cache = ImageCache::new(&directory.path().join("model"), 1).unwrap();
        let entries = cache.add(&samples, 32, &mut |_| {}).unwrap();
        assert!(matches!(entries[GROUP_LEN].storage, ImageStorage::Spilled { .. }));
        for (cached, number) in entries.iter().zip(0..) {
            let image = cache.load_image(cached).unwrap();
            assert!(image.dimensions() == (32, 16));
            assert!(image[(9, 9)][0].abs_diff(3 * number) <= 1);
        }
    }
}
