use garua_record::encoding::{decode, encode};
use garua_record::{Image, ImageShape, Raster};
use garua_shaders::Gpu;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::gaussians::Gaussians;
use super::kernel::Lesson;
use super::model::Model;
use crate::raster;

const ODD: ImageShape = ImageShape { width: 7, height: 5, has_colour: true };

fn frame(shape: ImageShape, mut pixel: impl FnMut(usize) -> [u8; 3]) -> Image {
    let pixels = (0..shape.pixels()).flat_map(|at| pixel(at).into_iter().take(shape.channels()));
    Image::Raster(Raster::new(shape, Vec::from_iter(pixels)).unwrap())
}

fn pixels(mask: Result<Image, String>) -> Vec<u8> {
    raster(&mask.unwrap()).unwrap().pixels().to_vec()
}

fn learned(shape: ImageShape) -> Model {
    let mut model = Model::new(shape).unwrap();
    (0..100).for_each(|_| drop(model.update(&frame(shape, |_| [100, 120, 80]), false, None)));
    model
}

#[test]
fn it_tells_objects_from_shadows_and_learns_what_stays() {
    let gpu = Gpu::shared(true).unwrap();
    for (has_colour, gpu) in [(true, None), (false, None), (true, Some(&gpu)), (false, Some(&gpu))] {
        let shape = ImageShape { has_colour, ..ODD };
        let mut model = learned(shape);
        let scene = frame(shape, |at| match at {
            3 => [70, 84, 56],
            34 => [200, 20, 20],
            _ => [101, 119, 80],
        });
        let mut expected = [0; 35];
        (expected[3], expected[34]) = (127, 255);
        assert_eq!(pixels(model.update(&scene, false, gpu)), expected);
        assert_eq!(pixels((0..50).map(|_| model.update(&scene, false, gpu)).last().unwrap()), [0; 35]);
    }
}

#[test]
fn a_change_of_exposure_is_undone_despite_an_object() {
    let brighter = frame(ODD, |at| if at < 10 { [20; 3] } else { [125, 150, 100] });
    for gpu in [None, Some(&Gpu::shared(true).unwrap())] {
        assert_eq!(pixels(learned(ODD).update(&brighter, true, gpu)), [&[255; 10][..], &[0; 25]].concat());
        assert_eq!(pixels(learned(ODD).update(&brighter, false, gpu)), [255; 35]);
        assert_eq!(pixels(learned(ODD).update(&frame(ODD, |_| [0; 3]), true, gpu)), [255; 35]);
    }
}

#[test]
fn a_model_is_saved_exactly_and_damage_is_an_error_or_harmless() {
    let (mut random, mut model) = (Xoshiro256PlusPlus::seed_from_u64(1), Model::new(ODD).unwrap());
    let mut restored = Model::new(ODD).unwrap();
    for round in 0..400 {
        let levels = if round % 200 < 20 { 8 } else { 1 };
        let scene = frame(ODD, |_| [30 * random.random_range(0..levels); 3]);
        assert_eq!(model.update(&scene, true, None), restored.update(&scene, true, None));
        let mut bytes = encode(&model);
        assert_eq!(encode(&restored), bytes);
        restored = decode(&bytes).unwrap();
        bytes[round % 16] = random.random();
        if let Some(mut damaged) = decode::<Model>(&bytes).ok().filter(|it| it.shape() == ODD) {
            assert!(damaged.update(&scene, true, None).is_ok());
        }
    }
}

#[test]
fn threads_change_nothing() {
    let shape = ImageShape { width: 501, height: 301, has_colour: false };
    let after = |threads| {
        let mut gaussians = Gaussians::new(shape).unwrap();
        let scene = |round: usize| raster(&frame(shape, |at| [(at % (250 + round)) as u8; 3])).unwrap();
        let lesson = Lesson { rate: 0.1, gain: 1.0 };
        (Vec::from_iter((0..4).map(|round| gaussians.learn(&scene(round), lesson, threads))), gaussians)
    };
    assert!(after(1) == after(3));
}

#[test]
fn the_devices_agree_across_switches_and_moves() {
    let (gpu, mut random) = (Gpu::shared(true).unwrap(), Xoshiro256PlusPlus::seed_from_u64(2));
    for has_colour in [true, false] {
        let shape = ImageShape { width: 67, height: 41, has_colour };
        let (mut steady, mut restless) = (Model::new(shape).unwrap(), Model::new(shape).unwrap());
        let (mut differing, mut moving) = (0, 0);
        for round in 0..300 {
            let scene = frame(shape, |at| {
                let level = if (at + 2 * round) % 67 < 9 { round * 37 % 200 } else { 40 + at % 131 };
                [0, 9, 20]
                    .map(|tint| ((level + tint + random.random_range(0..9)) * (80 + round % 30) / 100) as u8)
            });
            if round % 70 == 0 {
                restless = decode(&encode(&restless)).unwrap();
            }
            let expected = pixels(steady.update(&scene, true, None));
            let found = pixels(restless.update(&scene, true, (round % 100 < 80).then_some(&gpu)));
            differing += expected.iter().zip(&found).filter(|(a, b)| a != b).count();
            moving += found.iter().filter(|value| **value > 0).count();
        }
        assert!(
            differing < 300 * shape.pixels() / 1000 && moving > 300 * shape.pixels() / 20,
            "{differing} {moving}"
        );
    }
}

#[test]
fn after_the_loss_of_its_gpu_a_model_is_as_it_was_last_saved() {
    let (gpu, mut model, scene) = (Gpu::open(true).unwrap(), learned(ODD), frame(ODD, |_| [200; 3]));
    (0..50).for_each(|_| drop(model.update(&scene, false, Some(&gpu))));
    encode(&model);
    gpu.give_up("it was pulled out");
    assert!(model.update(&scene, false, Some(&gpu)).is_err());
    assert_eq!(pixels(model.update(&scene, false, None)), [0; 35]);
}
