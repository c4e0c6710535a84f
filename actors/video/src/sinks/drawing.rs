//! Drawing boxes and numbers on a frame.

use garua_record::{ImageShape, Raster};

use crate::fields::Area;

const INK: [u8; 3] = [40, 255, 80];
/// Five rows of three dots, as octal digits.
const DIGITS: [u16; 10] =
    [0o75557, 0o26227, 0o71747, 0o71717, 0o55711, 0o74717, 0o74757, 0o71111, 0o75757, 0o75717];

#[derive(Clone)]
pub(super) struct Drawing {
    shape: ImageShape,
    pixels: Vec<u8>,
}

impl Drawing {
    pub(super) fn on(frame: &Raster) -> Self {
        let pixels = match frame.shape().has_colour {
            true => frame.pixels().to_vec(),
            false => frame.pixels().iter().flat_map(|grey| [*grey; 3]).collect(),
        };
        Self { shape: ImageShape { has_colour: true, ..frame.shape() }, pixels }
    }

    pub(super) fn raster(&self) -> Result<Raster, String> {
        Raster::new(self.shape, self.pixels.clone())
    }

    pub(super) fn outline(&mut self, area @ Area { x, y, width, height }: Area, number: Option<i64>) {
        let dot = 2.max(self.shape.height as i64 / 240);
        let (level, upright) = (Area { height: dot, ..area }, Area { width: dot, ..area });
        for side in
            [level, Area { y: y + height - dot, ..level }, upright, Area { x: x + width - dot, ..upright }]
        {
            self.fill(side, INK);
        }
        let Some(digits) = number.map(|number| number.unsigned_abs().to_string()) else { return };
        let top = (y - 7 * dot).max(0);
        self.fill(Area { x, y: top, width: (4 * digits.len() as i64 + 1) * dot, height: 7 * dot }, INK);
        for (place, digit) in (0..).zip(digits.bytes()) {
            for at in (0..15).filter(|at| DIGITS[usize::from(digit - b'0')] >> (14 - at) & 1 == 1) {
                let (x, y) = (x + (1 + 4 * place + at % 3) * dot, top + (1 + at / 3) * dot);
                self.fill(Area { x, y, width: dot, height: dot }, [0; 3]);
            }
        }
    }

    fn fill(&mut self, area: Area, colour: [u8; 3]) {
        let within = |at: i64, side: usize| at.clamp(0, side as i64) as usize;
        let ImageShape { width, height, .. } = self.shape;
        for y in within(area.y, height)..within(area.y + area.height, height) {
            let row = &mut self.pixels.as_chunks_mut().0[y * width..];
            row[within(area.x, width)..within(area.x + area.width, width)].fill(colour);
        }
    }
}
