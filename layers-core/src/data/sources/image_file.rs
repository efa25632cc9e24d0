//! Decodes one image file.

use std::fmt::Display;
use std::io::{Cursor, Read};
use std::ops::Range;
use std::path::Path;

use image::metadata::Orientation;
use image::{DynamicImage, GrayImage, ImageDecoder, ImageFormat, ImageReader, Limits, RgbImage};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use crate::data::resize::{Size, brightness, check_size, resize};
use crate::error::{Error, Result, bail, ensure, err};
use crate::file::open_file;
use crate::tensor::Tensor;

const MAX_FILE_BYTES: u64 = 1 << 30;
const ADVICE: &str = "remove the file, or skip it with `drop_failed`";

/// Reads one JPEG, PNG or BMP file as [`ImageFolder`](crate::data::ImageFolder) does: `f32` of
/// `[3, height, width]`, from 0 to 1, turned as its EXIF data says.
#[located]
pub fn read_image(path: impl AsRef<Path>) -> Result<Tensor> {
    read_resized(path.as_ref(), None, false)
}

pub(super) fn read_resized(path: &Path, size: Option<Size>, grayscale: bool) -> Result<Tensor> {
    let mut bytes = Vec::new();
    let (mut file, shown) = (open_file(path)?, path.display());
    let length = file.metadata()?.len();
    ensure!(
        length <= MAX_FILE_BYTES,
        Data,
        "{shown} has {length} bytes, but the limit for an image is 1 GiB"
    );
    file.read_to_end(&mut bytes).map_err(|error| Error::io("read", path, error))?;
    decode(&bytes).and_then(|image| to_tensor(image, size, grayscale)).map_err(|error| error.context(shown))
}

fn decode(bytes: &[u8]) -> Result<DynamicImage> {
    // The content decides, since downloads often have the wrong extension.
    let (mut image, orientation) = match image::guess_format(bytes) {
        Ok(ImageFormat::Jpeg) => decode_jpeg(bytes)?,
        Ok(format) if format.reading_enabled() => decode_other(bytes, format)?,
        _ => {
            let content = if bytes.is_empty() { "empty" } else { "not a JPEG, PNG or BMP image" };
            bail!(Data, "the file is {content}; convert or {ADVICE}")
        }
    };
    require_picture_in_colors(&image)?;
    image.apply_orientation(orientation);
    Ok(image)
}

fn damaged(cause: impl Display) -> Error {
    err!(Data, "the image is damaged or truncated ({}); {ADVICE}", cause.to_string().trim())
}

fn decode_other(bytes: &[u8], format: ImageFormat) -> Result<(DynamicImage, Orientation)> {
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_FILE_BYTES);
    reader.limits(limits);
    let mut decoder = reader.into_decoder().map_err(damaged)?;
    let (width, height) = decoder.dimensions();
    check_size([height as usize, width as usize])?;
    let orientation = decoder.orientation().map_err(damaged)?;
    Ok((DynamicImage::from_decoder(decoder).map_err(damaged)?, orientation))
}

fn decode_jpeg(bytes: &[u8]) -> Result<(DynamicImage, Orientation)> {
    let Some((scan, is_progressive)) = last_scan(bytes) else {
        return Err(damaged("it ends before its last scan"));
    };
    let wired = is_progressive
        .then(|| [&bytes[..scan.end], &tripwire(&bytes[scan.clone()]), &bytes[scan.end..]].concat());
    let bytes = wired.as_deref().unwrap_or(bytes);
    // Cameras leave stray bytes between the headers, which cost no pixel. Only the scan is read strictly.
    let options = DecoderOptions::default().set_max_width(usize::MAX).set_max_height(usize::MAX);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options.set_strict_mode(false));
    decoder.decode_headers().map_err(damaged)?;
    let (width, height) = decoder.dimensions().unwrap_or_default();
    check_size([height, width])?;
    let is_grey = decoder.input_colorspace() == Some(ColorSpace::Luma);
    let colors = if is_grey { ColorSpace::Luma } else { ColorSpace::RGB };
    decoder.set_options(options.set_strict_mode(true).jpeg_set_out_colorspace(colors));
    let (pixels, width, height) = (decoder.decode().map_err(damaged)?, width as u32, height as u32);
    let image = match is_grey {
        true => GrayImage::from_raw(width, height, pixels).map(DynamicImage::from),
        false => RgbImage::from_raw(width, height, pixels).map(DynamicImage::from),
    };
    let orientation = decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif));
    Ok((
        image.ok_or_else(|| damaged("it has too few pixels"))?,
        orientation.unwrap_or(Orientation::NoTransforms),
    ))
}

/// Bytes to put after a `scan`, which only one that was cut short would read. The decoder makes up what a progressive
/// scan lacks, but fails at these, since no code is all ones. The restart marker is for a cut just before one.
fn tripwire(scan: &[u8]) -> Vec<u8> {
    let restarts = scan.windows(2).filter(|it| matches!(it, [0xff, 0xd0..=0xd7])).count();
    let ones = [0xff, 0].repeat(16);
    [&ones[..], &[0xff, 0xd0 + (restarts % 8) as u8], &ones].concat()
}

/// The data of the scan that gives the last coefficient its last bit, and whether it is progressive. Without that
/// scan, the decoder gives a blurred image.
fn last_scan(bytes: &[u8]) -> Option<(Range<usize>, bool)> {
    let (mut start, mut missing, mut is_progressive) = (0, usize::MAX, false);
    loop {
        // Other codes are data, padding or markers without a segment.
        let at = start
            + bytes[start..].windows(2).position(|it| matches!(it, [0xff, 0xc0..=0xcf | 0xd9..=0xfe]))?;
        if missing == 0 {
            let padding = bytes[start..at].iter().rev().take_while(|byte| **byte == 0xff).count();
            return Some((start..at - padding, is_progressive));
        }
        let [_, marker, high, low, ref rest @ ..] = bytes[at..] else { return None };
        let segment = rest.get(..usize::from(u16::from_be_bytes([high, low])).saturating_sub(2))?;
        match (marker, segment) {
            (0xc0..=0xc3 | 0xc5..=0xc7 | 0xc9..=0xcb | 0xcd..=0xcf, &[_, _, _, _, _, components, ..]) => {
                (missing, is_progressive) = (64 * usize::from(components), marker & 3 == 2);
            }
            (0xd9, _) => return None,
            (0xda, &[components, .., first, last, bits]) if !is_progressive || bits & 0xf == 0 => {
                let coefficients = if is_progressive { (first..=last).len() } else { 64 };
                missing = missing.saturating_sub(usize::from(components) * coefficients);
            }
            _ => {}
        }
        start = at + 4 + segment.len();
    }
}

/// A drawing in one ink on a clear canvas would be blank without its alpha. Its background is the user's to choose.
fn require_picture_in_colors(image: &DynamicImage) -> Result<()> {
    let color = image.color();
    let size = usize::from(color.bytes_per_pixel());
    let colors = size - size / usize::from(color.channel_count());
    let is_flat = |part: Range<usize>| {
        let first = image.as_bytes().get(part.clone());
        image.as_bytes().chunks_exact(size).all(|pixel| pixel.get(part.clone()) == first)
    };
    ensure!(
        !color.has_alpha() || !is_flat(0..colors) || is_flat(colors..size),
        Data,
        "its picture is all in its transparency, which is dropped, so it would be blank; save it on a background"
    );
    Ok(())
}

fn to_tensor(image: DynamicImage, size: Option<Size>, grayscale: bool) -> Result<Tensor> {
    let from = [image.height() as usize, image.width() as usize];
    let to = size.unwrap_or(from);
    let color = image.color();
    let is_deep = color.bytes_per_pixel() > color.channel_count();
    // Resizing the integers saves a copy of the whole image in floats.
    let mut values = match (color.has_color(), is_deep) {
        (true, false) => resize::<u8, 3>(&image.into_rgb8(), from, to),
        (true, true) => resize::<u16, 3>(&image.into_rgb16(), from, to),
        (false, false) => resize::<u8, 1>(&image.into_luma8(), from, to),
        (false, true) => resize::<u16, 1>(&image.into_luma16(), from, to),
    };
    let white = if is_deep { 65535.0 } else { 255.0 };
    values.iter_mut().for_each(|value| *value = (*value / white).min(1.0));
    let values = match (color.has_color(), grayscale) {
        (false, false) => values.repeat(3),
        (true, true) => brightness(&values),
        _ => values,
    };
    Tensor::from_vec(values, [if grayscale { 1 } else { 3 }, to[0], to[1]])
}
