//! What the demo's camera sees: boats in a harbour, drawn here so that no recording has to be shipped.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

const WIDTH: i32 = 480;
const HEIGHT: i32 = 270;
const HORIZON: i32 = 78;
const FRAMES: i32 = 120;
/// Every boat goes this far in one round of the film, so that it loops without a jump.
const COURSE: i32 = 600;

/// Red, green and blue.
type Colour = [i32; 3];

struct Boat {
    start: i32,
    /// Rounds of the course in one of the film; negative towards the left.
    speed: i32,
    waterline: i32,
    length: i32,
    hull: Colour,
}

/// They are out of sight in the first frame, from which the background is learnt.
const BOATS: [Boat; 4] = [
    Boat { start: 520, speed: -1, waterline: 112, length: 44, hull: [235, 235, 225] },
    Boat { start: 490, speed: 1, waterline: 156, length: 68, hull: [205, 60, 50] },
    Boat { start: 550, speed: 2, waterline: 196, length: 44, hull: [245, 195, 60] },
    Boat { start: 500, speed: -1, waterline: 250, length: 96, hull: [235, 125, 45] },
];

/// Y, Cb and Cr; the last two at half the size.
#[derive(Clone)]
struct Picture([Vec<u8>; 3]);

/// Writes it as a Y4M file.
pub(super) fn write(path: &Path) -> io::Result<()> {
    let mut file = File::create(path)?;
    writeln!(file, "YUV4MPEG2 W{WIDTH} H{HEIGHT} F8:1 Ip A1:1 C420jpeg")?;
    let shore = Picture::shore();
    for frame in 0..FRAMES {
        let mut picture = shore.clone();
        for boat in &BOATS {
            let left = (boat.start + boat.speed * frame * COURSE / FRAMES).rem_euclid(COURSE);
            picture.draw(boat, left);
            picture.draw(boat, left - COURSE);
        }
        file.write_all(b"FRAME\n")?;
        picture.0.iter().try_for_each(|plane| file.write_all(plane))?;
    }
    Ok(())
}

impl Picture {
    fn shore() -> Self {
        let mut picture = Self([1, 4, 4].map(|share| vec![0; (WIDTH * HEIGHT / share) as usize]));
        for y in 0..HEIGHT {
            let depth = y - HORIZON;
            let colour = match depth {
                ..0 => [186 + y / 3, 200 + y / 4, 212 + y / 6],
                _ => [62 - depth / 5, 116 - depth / 4, 140 - depth / 5],
            };
            picture.fill(0, y, WIDTH, 1, colour);
        }
        for house in 0..24 {
            let (height, shade) = (8 + house * 37 % 26, house * 13 % 24);
            picture.fill(house * 20, HORIZON - height, 18, height, [128 + shade, 140 + shade, 152 + shade]);
        }
        picture.fill(0, HORIZON - 2, WIDTH, 4, [96, 102, 108]);
        for ripple in 0..90 {
            let depth = 8 + ripple * 71 % (HEIGHT - HORIZON - 8);
            let crest = [78 - depth / 5, 132 - depth / 4, 156 - depth / 5];
            picture.fill(ripple * 197 % WIDTH, HORIZON + depth, 8 + depth / 10, 1, crest);
        }
        picture
    }

    fn draw(&mut self, boat: &Boat, left: i32) {
        let (length, freeboard) = (boat.length, boat.length / 6);
        let deck = boat.waterline - freeboard;
        for row in 0..freeboard {
            self.fill(left + row, deck + row, length - 2 * row, 1, boat.hull);
        }
        let cabin = left + if boat.speed > 0 { length / 5 } else { length * 7 / 15 };
        self.fill(cabin, deck - freeboard, length / 3, freeboard, [246, 246, 240]);
        self.fill(cabin + 3, deck - freeboard + 2, length / 3 - 6, freeboard / 4, [150, 190, 215]);
    }

    /// What lies outside the picture is left out.
    fn fill(&mut self, x: i32, y: i32, width: i32, height: i32, [red, green, blue]: Colour) {
        // BT.601, in the limited range.
        let values = [
            16 + (66 * red + 129 * green + 25 * blue) / 256,
            128 + (-38 * red - 74 * green + 112 * blue) / 256,
            128 + (112 * red - 94 * green - 18 * blue) / 256,
        ];
        let (left, right) = (x.clamp(0, WIDTH), (x + width).clamp(0, WIDTH));
        for ((plane, value), scale) in self.0.iter_mut().zip(values).zip([1, 2, 2]) {
            for row in y.max(0)..(y + height).min(HEIGHT) {
                let start = row / scale * (WIDTH / scale);
                plane[(start + left / scale) as usize..(start + right / scale) as usize].fill(value as u8);
            }
        }
    }
}
