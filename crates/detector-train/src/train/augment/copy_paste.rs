//! Copy-paste augmentation. Decoys are pasted too, so that pasting artefacts do not predict a
//! label.

use image::{RgbImage, RgbaImage, imageops};
use rand::prelude::*;

use super::color::{self, blend_pixel, from_hsv};
use detector::{Label, Rect};

/// A label is dropped if pasted fruit covers at least this fraction of it.
const MAX_OCCLUDED_FRACTION: f32 = 0.7;

/// What fills a pasted shape.
#[derive(Clone, Copy)]
enum PasteFill<'a> {
    /// The cut-out's own pixels, blended toward the colour `tips` near its outline to imitate
    /// bracts.
    Cutout { tips: Option<[f32; 3]> },
    /// The texture of another image, tinted.
    Decoy { texture: &'a RgbImage, tint: [f32; 3] },
}

/// Pastes a cluster of fruit of `class`, and adds their labels. `size_factor` scales their random
/// size.
pub fn paste_fruit(
    canvas: &mut RgbImage,
    labels: &mut Vec<Label>,
    cutouts: &[RgbaImage],
    class: usize,
    size_factor: f32,
    rng: &mut impl Rng,
) {
    let side = canvas.width() as f32;
    let size = size_factor * side * rng.random_range(0.06_f32.ln()..0.7_f32.ln()).exp();
    let mut x = rng.random_range(0.1..0.9) * side;
    let mut y = rng.random_range(0.1..0.9) * side;
    let background = canvas.clone();
    for _ in 0..rng.random_range(1..=if size < 0.3 * side { 5 } else { 2 }) {
        let Some(cutout) = cutouts.choose(rng) else { return };
        let green = from_hsv([rng.random_range(55.0..95.0), 0.65, rng.random_range(0.5..0.9)]);
        let fill = PasteFill::Cutout { tips: rng.random_bool(0.6).then_some(green) };
        let unclipped =
            draw_cutout(canvas, cutout, (x, y), size * rng.random_range(0.8..1.2), fill, rng);
        let rect = unclipped.intersection(&Rect::new(0.0, 0.0, side, side));
        if rng.random_bool(0.3) {
            occlude_with_strip(canvas, &background, rect, rng);
        }
        labels.retain(|old| {
            old.rect.intersection(&rect).area() < MAX_OCCLUDED_FRACTION * old.rect.area()
        });
        if rect.area() > 0.25 * unclipped.area() {
            labels.push(Label::new(class, rect));
        }
        let (sin, cos) = rng.random_range(0.0..std::f32::consts::TAU).sin_cos();
        let step = size * rng.random_range(0.6..1.8);
        x += step * cos;
        y += step * sin;
    }
}

/// Pastes an unlabelled red object with a fruit's silhouette, away from the labels.
pub fn paste_decoy(
    canvas: &mut RgbImage,
    labels: &[Label],
    cutouts: &[RgbaImage],
    texture: &RgbImage,
    rng: &mut impl Rng,
) {
    let size = canvas.width() as f32 * rng.random_range(0.08..0.4);
    if let Some((cutout, position)) =
        cutouts.choose(rng).zip(find_free_position(canvas, labels, size, rng))
    {
        let tint = from_hsv([rng.random_range(325.0..375.0), rng.random_range(0.5..0.95), 1.0]);
        draw_cutout(canvas, cutout, position, size, PasteFill::Decoy { texture, tint }, rng);
    }
}

/// Pastes some of the unlabelled `objects` away from the labels. Half are recoloured to a fruit's
/// hue.
pub fn paste_objects(
    canvas: &mut RgbImage,
    labels: &[Label],
    objects: &[RgbaImage],
    rng: &mut impl Rng,
) {
    for _ in 0..rng.random_range(1..=3) {
        let size = canvas.width() as f32 * rng.random_range(0.1_f32.ln()..0.8_f32.ln()).exp();
        let Some(mut object) = objects.choose(rng).cloned() else { return };
        if rng.random_bool(0.5) {
            let hue = if rng.random_bool(0.75) { 325.0..370.0 } else { 45.0..90.0 };
            let hue_shift_deg = rng.random_range(hue) - color::compute_mean_hue(&object);
            color::shift_hsv(&mut object, 4, hue_shift_deg, [rng.random_range(0.8..1.4), 1.0]);
        }
        if let Some(position) = find_free_position(canvas, labels, size, rng) {
            draw_cutout(canvas, &object, position, size, PasteFill::Cutout { tips: None }, rng);
        }
    }
}

/// A random centre for a square of side `size` that overlaps no label; `None` after three attempts.
pub(super) fn find_free_position(
    canvas: &RgbImage,
    labels: &[Label],
    size: f32,
    rng: &mut impl Rng,
) -> Option<(f32, f32)> {
    let side = canvas.width() as f32;
    (0..3).map(|_| (rng.random_range(0.0..side), rng.random_range(0.0..side))).find(|&(x, y)| {
        let footprint = Rect::new(-0.5, -0.5, 0.5, 0.5).scaled(size, size).shifted(x, y);
        labels.iter().all(|label| label.rect.intersection(&footprint).area() == 0.0)
    })
}

/// Draws `cutout` at a random rotation, with a longer side of `size`. Returns its unclipped
/// bounding box.
fn draw_cutout(
    canvas: &mut RgbImage,
    cutout: &RgbaImage,
    (x, y): (f32, f32),
    size: f32,
    fill: PasteFill,
    rng: &mut impl Rng,
) -> Rect {
    let scale = size / cutout.width().max(cutout.height()) as f32;
    let mut sprite = if scale < 0.7 {
        let shrunk = |side: u32| ((side as f32 * scale * 1.3) as u32).max(2);
        imageops::thumbnail(cutout, shrunk(cutout.width()), shrunk(cutout.height()))
    } else {
        cutout.clone()
    };
    color::jitter_colors(&mut sprite, 4, rng);
    let width = sprite.width() as f32;
    let height = sprite.height() as f32;
    let step = width.max(height) / size;
    let (sin, cos) = rng.random_range(0.0..std::f32::consts::TAU).sin_cos();
    let mirror = if rng.random() { 1.0 } else { -1.0 };
    let tips_from = rng.random_range(0.7..1.0);
    let blue_gain = rng.random_range(0.6..1.1);
    let radius = (0.71 * size) as i32;
    let mut bounds = Rect::bounding([]);
    for (dx, dy) in (-radius..=radius).flat_map(|dy| (-radius..=radius).map(move |dx| (dx, dy))) {
        let u = mirror * step * (cos * dx as f32 + sin * dy as f32);
        let v = step * (cos * dy as f32 - sin * dx as f32);
        let sample = imageops::interpolate_bilinear(&sprite, u + width / 2.0, v + height / 2.0);
        let Some([r, g, b, alpha]) = sample.map(|pixel| pixel.0).filter(|pixel| pixel[3] > 0)
        else {
            continue;
        };
        let x = x.floor() + dx as f32;
        let y = y.floor() + dy as f32;
        if alpha > 200 {
            bounds = bounds.expanded_to(x, y).expanded_to(x + 1.0, y + 1.0);
        }
        let Some(pixel) = canvas.get_pixel_mut_checked(x as i32 as u32, y as i32 as u32) else {
            continue;
        };
        let mut color = [r, g, (f32::from(b) * blue_gain) as u8];
        match fill {
            PasteFill::Cutout { tips: None } => {}
            PasteFill::Cutout { tips: Some(green) } => {
                let radial_distance = 2.0 * (u / width).hypot(v / height);
                let shaded = green.map(|channel| channel * (0.2 + f32::from(r) / 255.0));
                blend_pixel(
                    &mut color,
                    shaded,
                    ((radial_distance - tips_from) / 0.25).clamp(0.0, 0.85),
                );
            }
            PasteFill::Decoy { texture, tint } => {
                let position = (x as u32 % texture.width(), y as u32 % texture.height());
                color =
                    tint.map(|tint| (tint * (0.3 + f32::from(texture[position][1]) / 280.0)) as u8);
            }
        }
        blend_pixel(&mut pixel.0, color.map(f32::from), f32::from(alpha) / 255.0);
    }
    bounds
}

/// Restores a strip of `background` across `rect`, to imitate occlusion by a branch.
fn occlude_with_strip(
    canvas: &mut RgbImage,
    background: &RgbImage,
    rect: Rect,
    rng: &mut impl Rng,
) {
    let (sin, cos) = rng.random_range(0.0..std::f32::consts::PI).sin_cos();
    let size = rect.width().min(rect.height());
    let offset = size * rng.random_range(-0.4..0.4);
    let half_width = size * rng.random_range(0.04..0.15);
    let (center_x, center_y) = rect.centre();
    let [left, top, right, bottom] = rect.edges();
    for y in top as u32..bottom as u32 {
        for x in left as u32..right as u32 {
            let across = (x as f32 - center_x) * cos + (y as f32 - center_y) * sin;
            if (across - offset).abs() < half_width {
                canvas[(x, y)] = background[(x, y)];
            }
        }
    }
}
