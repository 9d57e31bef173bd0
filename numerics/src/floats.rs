//! A buffer of `f32` that starts on a cache line, so that no vector load straddles two.

use bytemuck::{Pod, Zeroable};
use std::ops::{Deref, DerefMut};

const LINE: usize = 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([f32; LINE]);

/// An aligned, growable slice of floats.
#[derive(Clone, Default)]
pub struct Floats {
    lines: Vec<Line>,
    length: usize,
}

impl Floats {
    /// `length` zeros.
    pub fn zeros(length: usize) -> Self {
        Self { lines: vec![Line::zeroed(); length.div_ceil(LINE)], length }
    }

    /// Sets the length, for a caller that will write every place. What the places hold until then is unspecified.
    #[inline]
    pub fn reuse(&mut self, length: usize) -> &mut [f32] {
        if self.lines.len() * LINE < length {
            self.lines.resize(length.div_ceil(LINE), Line::zeroed());
        }
        self.length = length;
        self
    }

    /// Becomes `length` zeros.
    #[inline]
    pub fn zeroed(&mut self, length: usize) -> &mut [f32] {
        self.reuse(length).fill(0.0);
        self
    }
}

impl From<&[f32]> for Floats {
    fn from(values: &[f32]) -> Self {
        let mut floats = Self::default();
        floats.reuse(values.len()).copy_from_slice(values);
        floats
    }
}

impl Deref for Floats {
    type Target = [f32];

    #[inline]
    fn deref(&self) -> &[f32] {
        &bytemuck::cast_slice(&self.lines)[..self.length]
    }
}

impl DerefMut for Floats {
    #[inline]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut bytemuck::cast_slice_mut(&mut self.lines)[..self.length]
    }
}

impl serde::Serialize for Floats {
    fn serialize<S: serde::Serializer>(&self, target: S) -> Result<S::Ok, S::Error> {
        self[..].serialize(target)
    }
}

impl<'de> serde::Deserialize<'de> for Floats {
    fn deserialize<D: serde::Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        Vec::deserialize(source).map(|values: Vec<f32>| Self::from(&values[..]))
    }
}
