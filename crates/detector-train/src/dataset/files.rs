//! The files of a dataset, and the pairing of label files with images.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::Split;
use detector::error::PathContext;
use detector::{Result, image_io, normalize_name};
use encoding_rs::{Encoding, UTF_8};

/// Directory names that only separate images from labels, and are ignored in pairing.
const LAYOUT_DIRECTORIES: [&str; 7] =
    ["images", "jpegimages", "img", "labels", "annotations", "ann", "xml"];
/// A file with one of these extensions that contains one of these words probably holds boxes.
const LABEL_EXTENSIONS: [&str; 5] = ["xml", "json", "jsonl", "csv", "tsv"];
const BOX_KEYWORDS: [&str; 7] = [
    "xmin",
    "x_min",
    "bbox",
    "\"coordinates\"",
    "\"points\"",
    "shape_attributes",
    "rectanglelabels",
];

/// Words that may accompany a split's name in a directory name, as in `train_images`.
const SPLIT_NAME_FILLERS: [&str; 5] = ["", "set", "data", "imgs", "photos"];
/// Images to exclude: VOC's masks, and the contact sheets that training and evaluation write.
const MASK_DIRECTORIES: [&str; 2] = ["SegmentationClass", "SegmentationObject"];
const CONTACT_SHEET_SUFFIXES: [&str; 2] = [".samples.jpg", "/mistakes.jpg"];

/// Every file under a directory. Names are matched case-insensitively, as on the file systems where
/// many datasets are made.
pub struct DatasetFiles {
    root: PathBuf,
    all: Vec<PathBuf>,
    /// Indices of the images, by file stem.
    by_stem: HashMap<String, Vec<usize>>,
    by_pairing_key: HashMap<PathBuf, usize>,
}

impl DatasetFiles {
    pub fn list(root: &Path) -> Result<Self> {
        Ok(Self::new(root, image_io::list_files(root)?))
    }

    pub fn new(root: &Path, mut all: Vec<PathBuf>) -> Self {
        all.retain(|file| {
            let is_mask =
                MASK_DIRECTORIES.iter().any(|masks| file.iter().any(|part| part == *masks));
            !is_mask
                && !CONTACT_SHEET_SUFFIXES.iter().any(|end| file.to_string_lossy().ends_with(end))
        });
        let mut by_stem = HashMap::<_, Vec<_>>::new();
        let mut by_pairing_key = HashMap::new();
        for (index, file) in all.iter().enumerate().filter(|(_, file)| image_io::is_image(file)) {
            by_stem.entry(get_stem(file)).or_default().push(index);
            by_pairing_key.insert(compute_pairing_key(file), index);
        }
        Self { root: root.to_owned(), all, by_stem, by_pairing_key }
    }

    pub fn images(&self) -> impl Iterator<Item = &Path> {
        self.all.iter().map(PathBuf::as_path).filter(|file| image_io::is_image(file))
    }

    pub fn with_extension(&self, extension: &str) -> impl Iterator<Item = &Path> {
        self.all.iter().map(PathBuf::as_path).filter(move |file| has_extension(file, &[extension]))
    }

    /// The files that appear to hold boxes, in any format.
    pub fn find_label_like_files(&self) -> impl Iterator<Item = &Path> {
        self.all.iter().map(PathBuf::as_path).filter(|file| is_label_like(file))
    }

    /// The label-like files that pair with an image by name, each with that image.
    pub fn find_paired_label_like_files(&self) -> impl Iterator<Item = (&Path, &Path)> {
        let paired = self
            .all
            .iter()
            .filter_map(|file| Some((file.as_path(), self.find_paired_image(file)?)));
        paired.filter(|(file, _)| is_label_like(file))
    }

    /// The image with the same [`compute_pairing_key`] as `file`.
    pub fn find_paired_image(&self, file: &Path) -> Option<&Path> {
        self.by_pairing_key.get(&compute_pairing_key(file)).map(|index| self.all[*index].as_path())
    }

    /// The image for each of `named`: the one with the same [`compute_pairing_key`], or else the only one
    /// with that stem in its split, or else in the dataset. The fallbacks never return an image
    /// twice, and do not apply in a directory where another label file matched by its key.
    pub fn pair_with_images<P: AsRef<Path>>(
        &self,
        named: &[P],
        split: Option<Split>,
    ) -> Vec<Option<&Path>> {
        let named = || named.iter().map(P::as_ref);
        let paired =
            named().filter_map(|file| Some((file.parent(), self.find_paired_image(file)?)));
        let (paired_directories, mut taken): (HashSet<_>, HashSet<_>) = paired.unzip();
        let images = named().map(|file| {
            self.find_paired_image(file).or_else(|| {
                let only = self
                    .find_unique_by_stem(file, split.or(self.find_split(file)))
                    .or_else(|| self.find_unique_by_stem(file, None));
                only.filter(|image| {
                    !paired_directories.contains(&file.parent()) && taken.insert(image)
                })
            })
        });
        images.collect()
    }

    fn find_unique_by_stem(&self, file: &Path, split: Option<Split>) -> Option<&Path> {
        let named =
            self.by_stem.get(&get_stem(file))?.iter().map(|index| self.all[*index].as_path());
        let mut named = named.filter(|image| split.is_none() || self.find_split(image) == split);
        named.next().filter(|_| named.next().is_none())
    }

    /// The split named by the nearest directory of `file` below the root.
    pub fn find_split(&self, file: &Path) -> Option<Split> {
        let directories = file.strip_prefix(&self.root).ok()?.parent()?;
        let is_split_word = |word: &str| {
            SPLIT_NAME_FILLERS.contains(&word)
                || LAYOUT_DIRECTORIES.contains(&word)
                || word.parse::<Split>().is_ok()
        };
        directories
            .iter()
            .rev()
            .filter(|name| split_words(name).iter().all(|word| is_split_word(word)))
            .find_map(parse_split_name)
    }
}

fn is_label_like(file: &Path) -> bool {
    has_extension(file, &LABEL_EXTENSIONS)
        && read_text(file)
            .is_ok_and(|text| BOX_KEYWORDS.iter().any(|keyword| text.contains(keyword)))
}

fn split_words(name: &OsStr) -> Vec<String> {
    name.to_string_lossy()
        .split(|character: char| !character.is_alphabetic())
        .map(str::to_lowercase)
        .collect()
}

/// The split that a name such as `valid` or `instances_train2017` refers to.
pub fn parse_split_name(name: &OsStr) -> Option<Split> {
    split_words(name).iter().find_map(|word| word.parse().ok())
}

/// The [`get_stem`] of an image that a list names, with or without its directory and extension.
pub fn parse_listed_stem(row: &str) -> String {
    let name = strip_quotes(row).rsplit(['/', '\\']).next().unwrap_or(row);
    let is_file = image_io::is_image(name.as_ref()) || has_extension(name.as_ref(), &["xml"]);
    if is_file { get_stem(name.as_ref()) } else { normalize_name(name) }
}

/// Strips the quotes that "copy as path" and spreadsheets put around a row.
pub fn strip_quotes(row: &str) -> &str {
    row.trim_matches(['"', '“', '”'])
}

pub fn get_stem(file: &Path) -> String {
    normalize_name(&file.file_stem().unwrap_or_default().to_string_lossy())
}

/// The lower-case path without extension or [`LAYOUT_DIRECTORIES`], which an image shares with its
/// label file.
fn compute_pairing_key(file: &Path) -> PathBuf {
    let directories =
        file.parent().into_iter().flatten().map(|part| normalize_name(&part.to_string_lossy()));
    directories
        .filter(|directory| !LAYOUT_DIRECTORIES.contains(&directory.as_str()))
        .chain([get_stem(file)])
        .collect()
}

pub fn has_extension(file: &Path, extensions: &[&str]) -> bool {
    file.extension().is_some_and(|actual| {
        extensions.iter().any(|expected| actual.eq_ignore_ascii_case(expected))
    })
}

/// Reads a text file, with line endings normalised to `\n`.
pub fn read_text(file: &Path) -> Result<String> {
    Ok(decode_text(&std::fs::read(file).with_path(file)?, UTF_8))
}

/// Decodes `bytes` by their byte order mark or else `encoding`, with line endings normalised to `\n`.
pub fn decode_text(bytes: &[u8], encoding: &'static Encoding) -> String {
    encoding.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n")
}

/// Rejects a name that [`read_text`] could not decode, since two such names could become equal.
pub fn check_text_encoding(name: &str) -> std::result::Result<&str, &'static str> {
    if name.contains(char::REPLACEMENT_CHARACTER) {
        Err("a name is not in UTF-8; save the file as UTF-8")
    } else {
        Ok(name)
    }
}

/// The non-blank lines, trimmed, each with its line number.
pub fn iter_non_blank_lines(text: &str) -> impl Iterator<Item = (&str, usize)> {
    text.lines().map(str::trim).zip(1..).filter(|(row, _)| !row.is_empty())
}

/// Maps a byte offset in a text to its line number, by binary search.
pub struct LineIndex(Vec<usize>);

impl LineIndex {
    pub fn new(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(index, _)| index).collect())
    }

    pub fn find_line_number(&self, offset: usize) -> usize {
        1 + self.0.partition_point(|end| *end < offset)
    }
}
