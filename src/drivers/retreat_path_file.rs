//! The stored format of the retreat path. The field names of these structs are the file's JSON keys.

use std::io::{self, ErrorKind};

use anyhow::{Context, ensure};
use geometry::Joints;
use planning::{Path, RetreatPath};
use serde::{Deserialize, Serialize};

use super::state_store::StateStore;

pub(crate) const RETREAT_PATH_FILE: &str = "way-home.json";
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct RetreatPathFileV1 {
    format: u32,
    #[serde(rename = "way_home")]
    retreat_path: RetreatPathV1,
}

/// Waypoints, each with the angles of J1 to J6 in degrees.
type PathV1 = Vec<[f64; 6]>;

#[derive(Serialize, Deserialize)]
struct RetreatPathV1 {
    /// The key is required. By default serde would read a missing key as "no withdrawal".
    #[serde(deserialize_with = "Option::deserialize")]
    withdrawal: Option<PathV1>,
    #[serde(rename = "returns")]
    return_paths: Vec<PathV1>,
    #[serde(rename = "guessed")]
    is_unverified: bool,
}

impl From<&RetreatPath> for RetreatPathV1 {
    fn from(retreat_path: &RetreatPath) -> Self {
        let encode_path = |path: &Path| path.waypoints().iter().map(|joints| joints.0).collect();
        Self {
            withdrawal: retreat_path.withdrawal.as_ref().map(encode_path),
            return_paths: retreat_path.return_paths.iter().map(encode_path).collect(),
            is_unverified: retreat_path.is_unverified,
        }
    }
}

impl TryFrom<RetreatPathV1> for RetreatPath {
    type Error = anyhow::Error;

    fn try_from(stored: RetreatPathV1) -> anyhow::Result<Self> {
        let decode_path = |waypoints: PathV1| {
            let waypoints: Vec<Joints> = waypoints.into_iter().map(Joints).collect();
            Path::try_from(waypoints).map_err(anyhow::Error::msg)
        };
        let return_paths = stored.return_paths.into_iter().map(decode_path);
        Ok(Self {
            withdrawal: stored.withdrawal.map(decode_path).transpose()?,
            return_paths: return_paths.collect::<anyhow::Result<_>>()?,
            is_unverified: stored.is_unverified,
        })
    }
}

/// Reads the retreat path from `store`. A missing file gives an empty path.
pub fn load_retreat_path(store: &dyn StateStore) -> anyhow::Result<RetreatPath> {
    let path = store.path(RETREAT_PATH_FILE).display().to_string();
    let context =
        || format!("{path} cannot be read; free the tool from the plants, then delete the file");
    let bytes = match store.read(RETREAT_PATH_FILE) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(RetreatPath::default()),
        result => result.with_context(context)?,
    };
    let file: RetreatPathFileV1 = serde_json::from_slice(&bytes).with_context(context)?;
    ensure!(file.format == FORMAT_VERSION, "{path}: format {} needs a newer pickd", file.format);
    RetreatPath::try_from(file.retreat_path).with_context(context)
}

/// Replaces the retreat path in `store`.
pub async fn save_retreat_path(
    store: &dyn StateStore,
    retreat_path: &RetreatPath,
) -> io::Result<()> {
    let file = RetreatPathFileV1 { format: FORMAT_VERSION, retreat_path: retreat_path.into() };
    store.write(RETREAT_PATH_FILE, serde_json::to_vec(&file)?).await
}
