//! Line charts side by side, as one SVG file.

use std::path::Path;

use plotters::prelude::*;

use detector::Result;
use detector::error::PathContext;

const PANEL_WIDTH_PX: u32 = 520;
const PANEL_HEIGHT_PX: u32 = 400;
/// The Okabe-Ito palette, which is safe for colour-blind readers.
const COLORS: [RGBColor; 5] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
];

/// One chart. Both axes start at 0, and reach at least 1.
pub struct ChartPanel {
    pub x_label: &'static str,
    pub y_label: &'static str,
    /// Each line's name and points.
    pub lines: Vec<(String, Vec<(f64, f64)>)>,
}

pub fn save_chart(panels: &[ChartPanel], file: &Path) -> Result<()> {
    let mut svg = String::new();
    draw_panels(panels, &mut svg).with_path(file)?;
    std::fs::write(file, svg).with_path(file)
}

fn draw_panels(
    panels: &[ChartPanel],
    svg: &mut String,
) -> std::result::Result<(), Box<dyn std::error::Error>> {
    let root_area =
        SVGBackend::with_string(svg, (PANEL_WIDTH_PX * panels.len() as u32, PANEL_HEIGHT_PX))
            .into_drawing_area();
    root_area.fill(&WHITE)?;
    for (panel, area) in panels.iter().zip(root_area.split_evenly((1, panels.len()))) {
        let points = panel.lines.iter().flat_map(|(_, points)| points);
        let (right, top) =
            points.fold((1.0_f64, 1.0_f64), |(x, y), point| (x.max(point.0), y.max(point.1)));
        let mut chart = ChartBuilder::on(&area)
            .margin(16)
            .x_label_area_size(44)
            .y_label_area_size(54)
            .build_cartesian_2d(0.0..right, 0.0..top)?;
        let mut mesh = chart.configure_mesh();
        mesh.x_desc(panel.x_label).y_desc(panel.y_label).x_labels(6).max_light_lines(0);
        mesh.label_style(("sans-serif", 15)).draw()?;
        for ((name, points), color) in panel.lines.iter().zip(COLORS.into_iter().cycle()) {
            let line_style = color.stroke_width(2);
            let line = chart.draw_series(LineSeries::new(points.iter().copied(), line_style))?;
            line.label(name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], line_style));
        }
        let mut legend = chart.configure_series_labels();
        legend.position(SeriesLabelPosition::LowerMiddle).label_font(("sans-serif", 15));
        legend.background_style(WHITE.mix(0.8)).draw()?;
    }
    Ok(root_area.present()?)
}
