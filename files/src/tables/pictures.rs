//! JPEG images, as Minari stores them.

use fitgrad_common::error::Context;
use fitgrad_common::spaces::MOST_INPUTS;
use fitgrad_common::{Result, refuse};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::{bytestream::ZCursor, colorspace::ColorSpace, options::DecoderOptions};

pub(crate) fn is_jpeg(bytes: &[u8]) -> bool {
    bytes.starts_with(&[0xff, 0xd8, 0xff])
}

fn decode(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut decoder = JpegDecoder::new(ZCursor::new(bytes));
    decoder.decode_headers().or_refuse("a JPEG image is damaged")?;
    if decoder.input_colorspace() == Some(ColorSpace::Luma) {
        decoder.set_options(DecoderOptions::default().jpeg_set_out_colorspace(ColorSpace::Luma));
    }
    if decoder.output_buffer_size().is_none_or(|size| size > MOST_INPUTS) {
        refuse!("an image has more than {MOST_INPUTS} numbers");
    }
    decoder.decode().or_refuse("a JPEG image is damaged")
}

/// A column for each number of `images`.
pub(crate) fn columns<'a>(images: impl Iterator<Item = &'a [u8]>) -> Result<Vec<Vec<f64>>> {
    let images = images.map(decode).collect::<Result<Vec<_>>>()?;
    let size = images.first().map_or(0, Vec::len);
    if images.iter().any(|image| image.len() != size) {
        refuse!("its images differ in size");
    }
    Ok((0..size).map(|place| images.iter().map(|image| image[place].into()).collect()).collect())
}
