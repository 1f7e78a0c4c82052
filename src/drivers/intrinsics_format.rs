//! The serialised form of the camera intrinsics.

use geometry::Intrinsics;
use serde::{Deserialize, Serialize};

/// `camera.json` and the camera socket hold these fields by name, and recordings by position, so
/// neither the names nor the order may change.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IntrinsicsV1 {
    width: usize,
    height: usize,
    focal_px: [f64; 2],
    centre_px: [f64; 2],
    baseline_mm: f64,
}

impl From<Intrinsics> for IntrinsicsV1 {
    fn from(Intrinsics { width, height, focal_px, centre_px, baseline_mm }: Intrinsics) -> Self {
        Self { width, height, focal_px, centre_px, baseline_mm }
    }
}

impl From<IntrinsicsV1> for Intrinsics {
    fn from(stored: IntrinsicsV1) -> Self {
        let IntrinsicsV1 { width, height, focal_px, centre_px, baseline_mm } = stored;
        Self { width, height, focal_px, centre_px, baseline_mm }
    }
}

/// Fails if the width or the height in `intrinsics` is outside [`Intrinsics::SIZE_RANGE_PX`].
pub fn check_image_size(intrinsics: &Intrinsics) -> anyhow::Result<()> {
    anyhow::ensure!(
        intrinsics.has_valid_size(),
        "the image size is {}×{}; width and height must be from {} to {} pixels",
        intrinsics.width,
        intrinsics.height,
        Intrinsics::SIZE_RANGE_PX.start(),
        Intrinsics::SIZE_RANGE_PX.end()
    );
    Ok(())
}
