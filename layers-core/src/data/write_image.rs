//! Writes a tensor as a picture.

use std::io::{Cursor, Write};
use std::path::Path;

use image::{ColorType, ImageFormat};

use super::resize::check_size;
use crate::error::{Error, Result, bail, ensure};
use crate::file::NewFile;
use crate::{DType, Device, Tensor};

/// What rounding may have added to a value from 0 to 1: under half a level of 8 bits.
const SLACK: f32 = 1e-3;

/// Writes a tensor as a PNG or BMP file, as the extension of `path` says. A failure leaves the old file whole.
///
/// `image` is `[height, width]`, or `[channels, height, width]` of grey, RGB or RGBA. It holds `u8`, `bool`, or
/// floats from 0 to 1.
#[located]
#[doc(alias = "save_image")]
pub fn write_image(image: &Tensor, path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    let bytes = encode(image, path)
        .map_err(|error| error.context(format_args!("cannot write {}", path.display())))?;
    let mut file = NewFile::create(path)?;
    file.write(|out| out.write_all(&bytes))?;
    file.commit()
}

fn encode(image: &Tensor, path: &Path) -> Result<Vec<u8>> {
    let Ok(format @ (ImageFormat::Png | ImageFormat::Bmp)) = ImageFormat::from_path(path) else {
        bail!(Value, "an image's name must end in `.png` or `.bmp`")
    };
    let (color, height, width) = match image.sizes()?[..] {
        [height, width] | [1, height, width] => (ColorType::L8, height, width),
        [3, height, width] => (ColorType::Rgb8, height, width),
        [4, height, width] => (ColorType::Rgba8, height, width),
        _ => bail!(
            Shape,
            "an image is [height, width], or [channels, height, width] with 1, 3 or 4 channels, but got {}; `select` one of \
             a batch, or `permute([2, 0, 1])` if the channels are last",
            image.shape()
        ),
    };
    check_size([height, width])?;
    let (planes, area) = (levels(&image.to_device(Device::Cpu)?)?, height * width);
    let pixels = Vec::from_iter((0..area).flat_map(|at| planes[at..].iter().step_by(area).copied()));
    let mut bytes = Cursor::new(Vec::new());
    image::write_buffer_with_format(&mut bytes, &pixels, width as u32, height as u32, color, format)
        .map_err(Error::other)?;
    Ok(bytes.into_inner())
}

fn levels(image: &Tensor) -> Result<Vec<u8>> {
    let dtype = image.dtype();
    if dtype == DType::U8 {
        return image.to_vec();
    }
    ensure!(
        dtype.is_float() || dtype == DType::Bool,
        DType,
        "an image holds u8, bool or floats, but got {dtype}; use `to_dtype(DType::U8)`, or divide by the largest value"
    );
    let level = |value: f32| {
        ensure!(
            (-SLACK..=1.0 + SLACK).contains(&value),
            Value,
            "an image's floats are from 0 to 1, but one is {value}; scale them, or use `clamp(0, 1)`"
        );
        Ok((value * 255.0).round() as u8)
    };
    image.to_dtype(DType::F32)?.to_vec()?.into_iter().map(level).collect()
}
