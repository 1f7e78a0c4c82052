//! The calibration target: a grid of circular dots on an A4 sheet.
//!
//! A dot's centroid averages hundreds of pixels and is unaffected by blur. Three dots are rings,
//! which fix the grid's origin and orientation, so any part of the grid with all three is usable.
//!
//! The target frame has its origin at the sheet's centre, with x right, y down and z into the page.

use std::f64::consts::PI;

use geometry::Point;

/// The sheet's width and height.
pub const SHEET_SIZE_MM: [f64; 2] = [297.0, 210.0];
/// The width and height of the central part, which is cut out for mounting on the tool.
pub const CUT_OUT_SIZE_MM: [f64; 2] = [7.0 * PITCH_MM, 5.0 * PITCH_MM];
/// The length of the horizontal line by which the print scale is checked.
pub const RULER_LENGTH_MM: f64 = 250.0;

/// The distance between the centres of adjacent dots.
pub(crate) const PITCH_MM: f64 = 24.0;
/// Columns are numbered from `-MAX_COLUMN` to `MAX_COLUMN`, and rows likewise.
const MAX_COLUMN: i32 = 5;
const MAX_ROW: i32 = 3;
/// The column and row of each ring. The triangle is scalene, so the grid's orientation is unique.
const RING_CELLS: [[i32; 2]; 3] = [[-1, 0], [1, 0], [-1, -1]];
const DOT_RADIUS_MM: f64 = 7.0;
const HOLE_RADIUS_MM: f64 = 3.5;

/// A black disc or ring on the target.
#[derive(Clone, Copy, Debug)]
pub struct Dot {
    /// The centre, in the target frame.
    pub centre: Point,
    /// The outer radius.
    pub radius_mm: f64,
    /// The inner radius. Zero for a disc.
    pub hole_radius_mm: f64,
}

impl Dot {
    fn from_cell([column, row]: [i32; 2]) -> Self {
        Self {
            centre: Point::new(column.into(), row.into(), 0.0) * PITCH_MM,
            radius_mm: DOT_RADIUS_MM,
            hole_radius_mm: if RING_CELLS.contains(&[column, row]) { HOLE_RADIUS_MM } else { 0.0 },
        }
    }

    pub(crate) fn is_ring(&self) -> bool {
        self.hole_radius_mm > 0.0
    }

    pub(crate) fn area_mm2(&self) -> f64 {
        PI * (self.radius_mm.powi(2) - self.hole_radius_mm.powi(2))
    }

    fn to_svg(self) -> String {
        let format_circle = |radius_mm: f64, fill: &str| {
            format!(
                r#"<circle cx="{}" cy="{}" r="{radius_mm}" fill="{fill}"/>"#,
                self.centre.x, self.centre.y
            )
        };
        let mut svg = format_circle(self.radius_mm, "black");
        if self.is_ring() {
            svg += &format_circle(self.hole_radius_mm, "white");
        }
        svg + "\n"
    }
}

/// Iterates over all dots, in row-major order.
pub fn iter_dots() -> impl Iterator<Item = Dot> {
    (-MAX_ROW..=MAX_ROW)
        .flat_map(|row| (-MAX_COLUMN..=MAX_COLUMN).map(move |column| Dot::from_cell([column, row])))
}

/// Iterates over the dots inside the centred rectangle of `size_mm`.
pub fn iter_dots_within(size_mm: [f64; 2]) -> impl Iterator<Item = Dot> {
    iter_dots().filter(move |dot| (0..2).all(|axis| 2.0 * dot.centre[axis].abs() < size_mm[axis]))
}

/// The centres of the three rings, in the target frame.
pub(crate) fn list_ring_centres() -> [Point; 3] {
    RING_CELLS.map(|cell| Dot::from_cell(cell).centre)
}

/// Renders the sheet as SVG, at true scale.
pub fn render_svg() -> String {
    let [width, height] = SHEET_SIZE_MM;
    let left = -width / 2.0;
    let top = -height / 2.0;
    let circles: String = iter_dots().map(Dot::to_svg).collect();
    let ruler_end_x = RULER_LENGTH_MM / 2.0;
    let grid_height_mm = 2.0 * f64::from(MAX_ROW) * PITCH_MM;
    let ruler_end_y = grid_height_mm / 2.0;
    let [cut_x, cut_y] = CUT_OUT_SIZE_MM.map(|size_mm| size_mm / 2.0);
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}mm" height="{height}mm" viewBox="{left} {top} {width} {height}">
<style>@page {{ size: A4 landscape; margin: 0 }}</style>
<rect x="{left}" y="{top}" width="{width}" height="{height}" fill="white"/>
{circles}<g fill="none" stroke="gray" stroke-width="0.2">
<path d="M-{ruler_end_x} 90v6m0 -3H{ruler_end_x}m0 -3v6"/>
<path d="M135 -{ruler_end_y}h6m-3 0V{ruler_end_y}m-3 0h6"/>
<path d="M-{cut_x} -{cut_y}H{cut_x}V{cut_y}H-{cut_x}z" stroke-dasharray="1 2"/>
</g>
<text y="-91" font-family="sans-serif" font-size="4" text-anchor="middle" fill="gray">pickd target, this edge up. Print at 100%: the lines must be {RULER_LENGTH_MM} and {grid_height_mm} mm long, within 0.2 mm.</text>
</svg>
"#
    )
}
