//! Draws boxes, lines and text on images, and writes contact sheets.

use std::path::Path;

use image::{Rgb, RgbImage, imageops};

use crate::error::PathContext;
use crate::image_io::encode_jpeg;
use crate::{Detection, Keypoints, Rect, Result};

const CLASS_COLORS: [[u8; 3]; 4] = [[255, 235, 0], [0, 225, 255], [255, 130, 255], [255, 255, 255]];
const GUTTER_PX: u32 = 6;
const SHEET_JPEG_QUALITY: u8 = 75;

/// The drawing colour of `class`.
pub fn get_class_color(class: usize) -> [u8; 3] {
    CLASS_COLORS[class % CLASS_COLORS.len()]
}

/// Draws each box, with its class, score and keypoints.
pub fn draw_detections(image: &mut RgbImage, detections: &[Detection], classes: &[String]) {
    for Detection { class, score, rect, keypoints } in detections.iter().rev() {
        draw_captioned_box(
            image,
            *rect,
            &format!("{} {score:.2}", classes[*class]),
            get_class_color(*class),
        );
        if let Some(keypoints) = keypoints {
            draw_keypoints(image, *keypoints, get_class_color(*class));
        }
    }
}

/// Draws a line from `base` to `tip`, with a black square at `base`.
pub fn draw_keypoints(image: &mut RgbImage, Keypoints { base, tip }: Keypoints, color: [u8; 3]) {
    const MARKER_RADIUS_PX: f32 = 3.0;
    draw_line(image, base.into(), tip.into(), color);
    let marker = Rect::new(-1.0, -1.0, 1.0, 1.0).scaled(MARKER_RADIUS_PX, MARKER_RADIUS_PX);
    fill_rect(image, marker.shifted(base[0], base[1]), [0; 3]);
}

/// Draws a line segment, clipped to the image.
pub fn draw_line(image: &mut RgbImage, from: (f32, f32), to: (f32, f32), color: [u8; 3]) {
    let steps = ((to.0 - from.0).hypot(to.1 - from.1) as u16).max(1);
    for fraction in (0..=steps).map(|step| f32::from(step) / f32::from(steps)) {
        let x = from.0 + fraction * (to.0 - from.0);
        let y = from.1 + fraction * (to.1 - from.1);
        fill_rect(image, Rect::new(x - 2.0, y - 2.0, x + 2.0, y + 2.0), color);
    }
}

/// Draws a box with `text` above it.
pub fn draw_captioned_box(image: &mut RgbImage, rect: Rect, text: &str, color: [u8; 3]) {
    let dot_px = (image.width().max(image.height()) / 600).max(1) as f32;
    let Rect { left, top, right, bottom } = rect;
    let line = dot_px + 1.0;
    for x in [left, right - line] {
        fill_rect(image, Rect::new(x, top, x + line, bottom), color);
    }
    for y in [top, bottom - line] {
        fill_rect(image, Rect::new(left, y, right, y + line), color);
    }
    draw_caption(image, (left, top - 10.0 * dot_px), dot_px, text, color);
}

/// Draws black `text` on a `color` background, shifted to stay inside the image. `dot_px` is the size
/// of one font dot in pixels.
pub fn draw_caption(
    image: &mut RgbImage,
    (left, top): (f32, f32),
    dot_px: f32,
    text: &str,
    color: [u8; 3],
) {
    let length = (8 * text.chars().count() + 2) as f32 * dot_px;
    let left = left.min(image.width() as f32 - length).max(0.0).floor();
    let top = top.max(0.0).floor();
    let dot = Rect::new(0.0, 0.0, dot_px, dot_px).shifted(left, top);
    fill_rect(image, Rect::new(left, top, left + length, top + 10.0 * dot_px), color);
    for (index, character) in text.chars().enumerate() {
        let glyph = font8x8::legacy::BASIC_LEGACY
            [if character.is_ascii() { character } else { '?' } as usize];
        for bit in (0..64).filter(|bit| glyph[bit / 8] >> (bit % 8) & 1 == 1) {
            let x = 8 * index + bit % 8 + 1;
            let y = bit / 8 + 1;
            fill_rect(image, dot.shifted(x as f32 * dot_px, y as f32 * dot_px), [0; 3]);
        }
    }
}

fn fill_rect(image: &mut RgbImage, rect: Rect, color: [u8; 3]) {
    let [left, top, right, bottom] = rect.edges().map(|edge| edge as u32);
    for y in top..bottom.min(image.height()) {
        for x in left..right.min(image.width()) {
            image.put_pixel(x, y, Rgb(color));
        }
    }
}

/// Saves `tiles` as a JPEG contact sheet with four columns. No side of a tile may exceed `side_px`.
pub fn save_sheet(tiles: &[RgbImage], side_px: u32, file: &Path) -> Result<()> {
    let pitch = side_px + GUTTER_PX;
    let rows = tiles.len().div_ceil(4).max(1) as u32;
    let mut sheet =
        RgbImage::from_pixel(4 * pitch + GUTTER_PX, rows * pitch + GUTTER_PX, Rgb([40; 3]));
    for (tile, index) in tiles.iter().zip(0..) {
        let corner = |cell: u32| i64::from(cell * pitch + GUTTER_PX);
        imageops::replace(&mut sheet, tile, corner(index % 4), corner(index / 4));
    }
    let jpeg = encode_jpeg(&sheet, SHEET_JPEG_QUALITY).with_path(file)?;
    std::fs::write(file, jpeg).with_path(file)
}
