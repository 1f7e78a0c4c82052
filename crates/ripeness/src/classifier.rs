//! A model, adapted to the white balance of one image.

use crate::features::Planes;
use crate::image::Image;
use crate::white_balance::{LogTable, WhiteBalance};
use crate::{ColorClass, RipenessModel, SkinMap};

/// Classifies the colours and measures the fruit of one image.
#[derive(Clone)]
pub struct Classifier<'a> {
    model: &'a RipenessModel,
    image: Image<'a>,
    table: LogTable,
}

impl<'a> Classifier<'a> {
    pub(crate) fn new(model: &'a RipenessModel, image: Image<'a>, balance: WhiteBalance) -> Self {
        Self { model, image, table: LogTable::new(balance) }
    }

    /// The class of a colour of this image. It does not measure ripeness: see [`Self::measure_box`].
    #[inline]
    pub fn classify(&self, rgb: [u8; 3]) -> ColorClass {
        ColorClass::from_chroma(self.table.get_chroma(rgb), self.model.min_yellow_red)
    }

    /// Labels the skin of the fruit whose box is `edges_px`: left, top, right and bottom.
    pub fn measure_box(&self, edges_px: [f32; 4]) -> SkinMap {
        let planes = Planes::new(&self.image.sample_patch(edges_px), &self.table);
        SkinMap::new(self.model, &planes, edges_px)
    }
}
