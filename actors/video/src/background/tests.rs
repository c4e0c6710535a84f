use garua_record::encoding::{decode, encode};
use garua_record::{Image, ImageShape};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::exposure;
use super::model::Model;

const ODD: ImageShape = ImageShape { width: 7, height: 5, has_colour: true };

fn frame(shape: ImageShape, mut pixel: impl FnMut(usize) -> [u8; 3]) -> Image {
    let pixels = (0..shape.pixels()).flat_map(|at| pixel(at).into_iter().take(shape.channels()));
    Image::new(shape, Vec::from_iter(pixels)).unwrap()
}

fn learned(shape: ImageShape) -> Model {
    let mut model = Model::new(shape).unwrap();
    (0..100).for_each(|_| drop(model.update(&frame(shape, |_| [100, 120, 80]), 1.0, 1)));
    model
}

#[test]
fn it_tells_objects_from_shadows_and_learns_what_stays() {
    for shape in [ODD, ImageShape { has_colour: false, ..ODD }] {
        let mut model = learned(shape);
        let scene = frame(shape, |at| match at {
            3 => [70, 84, 56],
            34 => [200, 20, 20],
            _ => [101, 119, 80],
        });
        let mut expected = [0; 35];
        (expected[3], expected[34]) = (127, 255);
        assert_eq!(model.update(&scene, 1.0, 1).unwrap().pixels(), expected);
        let later = (0..50).map(|_| model.update(&scene, 1.0, 1).unwrap()).last().unwrap();
        assert_eq!(later.pixels(), [0; 35]);
    }
}

#[test]
fn the_gain_undoes_a_change_of_exposure_despite_an_object() {
    let brighter = frame(ODD, |at| if at < 10 { [20; 3] } else { [125, 150, 100] });
    assert_eq!(exposure::gain(&learned(ODD), &brighter), 0.8);
    assert_eq!(exposure::gain(&learned(ODD), &frame(ODD, |_| [0; 3])), 1.0);
}

#[test]
fn a_model_is_saved_exactly_and_damage_is_an_error_or_harmless() {
    let (mut random, mut model) = (Xoshiro256PlusPlus::seed_from_u64(1), Model::new(ODD).unwrap());
    for round in 0..400 {
        let levels = if round % 200 < 20 { 8 } else { 1 };
        let scene = frame(ODD, |_| [30 * random.random_range(0..levels); 3]);
        model.update(&scene, 1.0, 1).unwrap();
        let mut bytes = encode(&model);
        assert_eq!(decode::<Model>(&bytes).unwrap(), model);
        bytes[round % 16] = random.random();
        if let Some(mut damaged) = decode::<Model>(&bytes).ok().filter(|it| it.shape() == ODD) {
            assert!(damaged.update(&scene, exposure::gain(&damaged, &scene), 1).is_ok());
        }
    }
}

#[test]
fn threads_change_nothing() {
    let shape = ImageShape { width: 1001, height: 601, has_colour: false };
    let after = |threads| {
        let mut model = Model::new(shape).unwrap();
        let scene = |round: usize| frame(shape, |at| [(at % (250 + round)) as u8; 3]);
        (Vec::from_iter((0..4).map(|round| model.update(&scene(round), 1.0, threads))), model)
    };
    assert!(after(1) == after(3));
}
