//! The results of `pickctl eval`, as JSON and as text.

use detector_train::dataset::Split;
use detector_train::eval::{Counts, KeypointScores};
use serde::Serialize;

use crate::output;

#[derive(Serialize)]
pub struct DetectionCounts {
    #[serde(flatten)]
    pub counts: Counts,
    pub precision: f64,
    pub recall: f64,
}

impl From<Counts> for DetectionCounts {
    fn from(counts: Counts) -> Self {
        Self { counts, precision: counts.precision(), recall: counts.recall() }
    }
}

/// Average precision is `None` with no labels.
#[derive(Serialize)]
pub struct Scores {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
    #[serde(flatten)]
    pub detection_counts: DetectionCounts,
    pub map50: Option<f64>,
    pub map50_95: Option<f64>,
}

/// The scores of a split, of a group or of a blur.
#[derive(Serialize)]
pub struct SubsetReport {
    pub name: String,
    pub images: usize,
    #[serde(flatten)]
    pub all: Scores,
    pub classes: Vec<Scores>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keypoints: Option<KeypointScores>,
}

#[derive(Serialize)]
pub struct SweepPoint {
    pub confidence: f32,
    #[serde(flatten)]
    pub detection_counts: DetectionCounts,
}

#[derive(Serialize)]
pub struct Report {
    pub split: Split,
    pub confidence: f32,
    #[serde(flatten)]
    pub overall: SubsetReport,
    pub groups: Vec<SubsetReport>,
    pub blur: Vec<SubsetReport>,
    pub sweep: Vec<SweepPoint>,
    pub recommended_confidence: Option<f32>,
}

const COUNTS_HEADER: &str = " boxes  found  false  precision  recall";

impl std::fmt::Display for DetectionCounts {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self {
            counts:
                Counts { label_count: boxes, true_positives: found, false_positives: false_boxes },
            precision,
            recall,
        } = self;
        write!(formatter, "{boxes:>6} {found:>6} {false_boxes:>6} {precision:>10.3} {recall:>7.3}")
    }
}

pub fn print_report(report: &Report, iou: f32) -> anyhow::Result<()> {
    output::print_line(format_args!("Counted at confidence {} and IoU {iou}", report.confidence))?;
    for subset in [&report.overall].into_iter().chain(&report.groups).chain(&report.blur) {
        output::print_line(format_args!("\n{}: {} images", subset.name, subset.images))?;
        output::print_line(format_args!("class        {COUNTS_HEADER}  mAP50  mAP50-95"))?;
        for Scores { class, detection_counts, map50, map50_95 } in
            subset.classes.iter().chain([&subset.all])
        {
            let [map50, map50_95] =
                [map50, map50_95].map(|map| map.map_or("-".into(), |map| format!("{map:.3}")));
            output::print_line(format_args!(
                "{:<12} {detection_counts} {map50:>6} {map50_95:>9}",
                class.as_deref().unwrap_or("all")
            ))?;
        }
        if let Some(scores) = subset.keypoints {
            output::print_line(format_args!(
                "keypoints, on {} of {} fruit: median axis error {:.1} deg, {:.0}% within 30 deg; median position error {:.0}% of the box",
                scores.detected_count,
                scores.label_count,
                scores.median_axis_error_deg,
                100.0 * scores.within_30_deg_fraction,
                100.0 * scores.median_position_error
            ))?;
        }
    }
    output::print_line(format_args!("\nconfidence   {COUNTS_HEADER}"))?;
    report.sweep.iter().try_for_each(|SweepPoint { confidence, detection_counts }| {
        let is_best = Some(*confidence) == report.recommended_confidence;
        output::print_line(format_args!(
            "{confidence:<12.2} {detection_counts}{}",
            if is_best { "  recommended for picking" } else { "" }
        ))
    })
}
