//! An owned image matrix of the SDK.

use std::ffi::c_void;

use zed_sdk_sys::SL_MEM::SL_MEM_CPU;
use zed_sdk_sys::*;

use crate::Error;

/// Both BGRA pixels and `f32` measures have this size.
const BYTES_PER_PIXEL: usize = 4;

/// An image in CPU memory that the SDK allocates.
pub struct Matrix(*mut c_void);

impl Matrix {
    pub fn new() -> Self {
        // SAFETY: the call has no arguments. The first retrieval allocates the pixels.
        Self(unsafe { sl_mat_create_new_empty() })
    }

    /// The handle that a retrieval writes to. The exclusive borrow rules out a live row slice.
    pub fn as_mut_ptr(&mut self) -> *mut c_void {
        self.0
    }

    /// Iterates over the rows, without their padding. Fails unless the matrix has `expected_size`.
    pub fn iter_rows(
        &self,
        expected_size: [usize; 2],
    ) -> Result<impl Iterator<Item = &[[u8; BYTES_PER_PIXEL]]>, Error> {
        // SAFETY: the matrix is valid until `self` is dropped, and these calls only read its fields.
        let dimensions = unsafe {
            [
                sl_mat_get_width(self.0),
                sl_mat_get_height(self.0),
                sl_mat_get_pixel_bytes(self.0),
                sl_mat_get_step_bytes(self.0, SL_MEM_CPU),
            ]
        };
        let [width, height, pixel_bytes, stride_bytes] =
            dimensions.map(|dimension| dimension.max(0) as usize);
        // SAFETY: the matrix is valid until `self` is dropped.
        let data = unsafe { sl_mat_get_ptr(self.0, SL_MEM_CPU) };
        if data.is_null()
            || [width, height] != expected_size
            || pixel_bytes != BYTES_PER_PIXEL
            || stride_bytes < BYTES_PER_PIXEL * width
        {
            return Err(Error::InvalidResponse("an image with an unexpected size or pixel format"));
        }
        Ok((0..height).map(move |y| {
            // SAFETY: the matrix has `height` rows of `width` pixels, and the borrow of `self` prevents
            // a retrieval from changing them.
            unsafe { std::slice::from_raw_parts(data.byte_add(y * stride_bytes).cast(), width) }
        }))
    }
}

impl Drop for Matrix {
    fn drop(&mut self) {
        // SAFETY: the SDK allocated the matrix, and the pointer is not used again.
        unsafe { sl_mat_free(self.0, SL_MEM_CPU) }
    }
}
