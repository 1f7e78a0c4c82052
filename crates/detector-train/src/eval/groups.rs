//! Splits an evaluation into groups of images, for example by lighting.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use super::Evaluation;
use crate::dataset::Sample;
use crate::dataset::files::{check_text_encoding, get_stem, parse_listed_stem, read_text};
use detector::error::PathContext;
use detector::{Error, Result};

/// An image with a mean brightness up to this is `dark`.
const MAX_DARK_BRIGHTNESS: f32 = 0.25;
/// An image with a mean brightness above this is `bright`.
const MAX_MEDIUM_BRIGHTNESS: f32 = 0.5;

/// The criterion by which images are grouped.
#[derive(Clone, Debug)]
pub enum Grouping {
    /// The name of the parent directory.
    Directory,
    /// The leading letters of the file name.
    Prefix,
    /// The measured brightness.
    Light,
    /// A CSV file whose rows are an image name and its group.
    Listed(PathBuf),
}

impl Evaluation {
    /// One evaluation per group of `samples`, which must be the samples that were evaluated.
    pub fn split_by_group(
        &self,
        samples: &[Sample],
        grouping: &Grouping,
    ) -> Result<BTreeMap<String, Self>> {
        let listed = if let Grouping::Listed(file) = grouping {
            read_list(file, samples)?
        } else {
            HashMap::new()
        };
        let mut groups = BTreeMap::<String, Self>::new();
        for (Sample { image, .. }, outcome) in samples.iter().zip(&self.outcomes) {
            let name = match grouping {
                Grouping::Directory => image
                    .parent()
                    .and_then(Path::file_name)
                    .map(|name| name.to_string_lossy().into()),
                Grouping::Prefix => Some(
                    get_stem(image)
                        .chars()
                        .take_while(|character| character.is_alphabetic())
                        .collect(),
                ),
                Grouping::Light => Some(classify_brightness(outcome.brightness).into()),
                Grouping::Listed(_) => listed.get(image.as_path()).cloned(),
            };
            let name =
                name.filter(|name: &String| !name.is_empty()).unwrap_or_else(|| "other".into());
            let group = groups
                .entry(name)
                .or_insert_with(|| Self { outcomes: Vec::new(), classes: self.classes });
            group.outcomes.push(outcome.clone());
        }
        Ok(groups)
    }
}

fn classify_brightness(brightness: f32) -> &'static str {
    if brightness > MAX_MEDIUM_BRIGHTNESS {
        "bright"
    } else if brightness > MAX_DARK_BRIGHTNESS {
        "medium"
    } else {
        "dark"
    }
}

/// One `image,group` row of a group file.
struct GroupRow {
    /// In lower case, and empty if the row gives none.
    directory: PathBuf,
    group: String,
    line: usize,
}

/// The group of each listed image. A header row matches no image, and is ignored.
fn read_list<'a>(file: &Path, samples: &'a [Sample]) -> Result<HashMap<&'a Path, String>> {
    let rows = read_rows_by_stem(file)?;
    let mut listed = HashMap::new();
    for Sample { image, .. } in samples {
        let Some(named) = rows.get(&get_stem(image)) else { continue };
        // Directories are used only to distinguish images with the same stem.
        let directory = parse_directory(&image.to_string_lossy());
        let same_directory: Vec<_> =
            named.iter().filter(|row| directory.ends_with(&row.directory)).collect();
        let rows = if same_directory.is_empty() { named.iter().collect() } else { same_directory };
        let row_error = |row: &GroupRow, cause: &str| {
            Error::at_line(file, row.line, format!("{}: {cause}", image.display()))
        };
        if let Some(other) = rows.iter().find(|row| row.group != rows[0].group) {
            return Err(row_error(other, &format!("line {} gives it another group", rows[0].line)));
        }
        let group =
            check_text_encoding(&rows[0].group).map_err(|cause| row_error(rows[0], cause))?;
        if group.is_empty() || group.contains('\n') {
            return Err(row_error(rows[0], "its group is missing, or a quote is not closed"));
        }
        listed.insert(image.as_path(), group.to_owned());
    }
    if listed.is_empty() {
        let cause = "its first column names none of the images; rows are `image,group`";
        return Err(Error::file(file, cause));
    }
    Ok(listed)
}

fn parse_directory(image: &str) -> PathBuf {
    PathBuf::from(image.to_lowercase().replace('\\', "/")).with_file_name("")
}

fn read_rows_by_stem(file: &Path) -> Result<HashMap<String, Vec<GroupRow>>> {
    let text = read_text(file)?;
    let mut rows = HashMap::<_, Vec<_>>::new();
    // Detect the delimiter in the last row, which cannot be a title.
    let last = text.trim_end().lines().next_back().unwrap_or_default();
    let delimiter = last.bytes().find(|byte| b",;\t".contains(byte)).unwrap_or(b',');
    let mut table = csv::ReaderBuilder::new();
    table.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);
    for row in table.from_reader(text.as_bytes()).records() {
        let row = row.with_path(file)?;
        rows.entry(parse_listed_stem(&row[0])).or_default().push(GroupRow {
            directory: parse_directory(&row[0]),
            group: row.get(1).unwrap_or_default().to_lowercase(),
            line: row.position().map_or(0, |position| position.line() as usize),
        });
    }
    Ok(rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_groups(text: &str) -> Result<[String; 2]> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), text).unwrap();
        let samples = ["set/sun/a.jpg", "set/shade/a.jpg"].map(|name| Sample::empty(name.as_ref()));
        let listed = read_list(file.path(), &samples)?;
        Ok(samples.each_ref().map(|sample| listed[sample.image.as_path()].clone()))
    }

    #[test]
    fn equal_stems_are_distinguished_by_directory_or_rejected() {
        let listed = read_groups("Light, by eye\nSun\\A.JPG;bright\nshade/a;dark\n").unwrap();
        assert_eq!(listed, ["bright", "dark"]);
        for (text, cause) in [("a,bright\na,dark", "line 1 gives it another"), ("a", "is missing")]
        {
            let error = read_groups(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
