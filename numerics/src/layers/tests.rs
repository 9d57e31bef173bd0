use super::*;

const ROWS: usize = 7;
const INPUTS: usize = 5;
const OUTPUTS: usize = 3;

fn numbers(count: usize, phase: f64) -> Vec<f64> {
    (0..count).map(|i| f64::from((1.7 * (i * i) as f64 + phase).sin() as f32)).collect()
}

fn singles(values: &[f64]) -> Vec<f32> {
    values.iter().map(|&x| x as f32).collect()
}

/// One row through the first `layers`, written plainly and in doubles.
fn plain(shapes: &[Shape], layers: usize, mut parameters: &[f64], inputs: &[f64]) -> Vec<f64> {
    let mut values = inputs.to_vec();
    values.resize(shapes[0].inputs, CONSTANT_INPUT.into());
    for shape in &shapes[..layers] {
        let rows: Vec<&[f64]> = parameters.split_off(..shape.size()).unwrap().chunks(shape.outputs).collect();
        let sums: Vec<f64> = (0..shape.outputs).map(|j| values.iter().zip(&rows).map(|(x, row)| x * row[j]).sum()).collect();
        let size = (sums.iter().map(|sum| sum * sum).sum::<f64>() / sums.len() as f64 + 1e-6).sqrt();
        let unit = |j: usize| match shape.activation {
            None => sums[j] + rows[shape.inputs][j],
            Some(Activation::Tanh) => (sums[j] + rows[shape.inputs][j]).tanh(),
            Some(Activation::NormalisedRelu) => (sums[j] / size * rows[shape.inputs + 1][j] + rows[shape.inputs][j]).max(0.0),
        };
        values = (0..shape.outputs).map(unit).collect();
    }
    values
}

#[track_caller]
fn assert_is_derivative(found: &[f64], point: &[f64], objective: impl Fn(&[f64]) -> f64) {
    assert_eq!(found.len(), point.len());
    for (i, found) in found.iter().enumerate() {
        let at = |step: f64| {
            let mut moved = point.to_vec();
            moved[i] += step;
            objective(&moved)
        };
        let expected = (at(1e-6) - at(-1e-6)) / 2e-6;
        assert!((found - expected).abs() < 3e-3 * (1.0 + expected.abs()), "{i}: {found}, not {expected}");
    }
}

fn for_each_network(check: impl Fn(&[Shape], &[f64], &[f64], &Mlp, &mut Tape)) {
    for activation in [Activation::Tanh, Activation::NormalisedRelu] {
        for hidden in [&[][..], &[6], &[19, 33]] {
            let shapes = Shape::all(&[&[INPUTS], hidden, &[OUTPUTS]].concat(), activation);
            let parameters: Vec<f64> =
                numbers(shapes.iter().map(|shape| shape.size()).sum(), 0.3).iter().map(|x| x / 2.0).collect();
            let inputs = numbers(ROWS * INPUTS, 1.1);
            let network = Mlp::new(&shapes, &singles(&parameters)).trainable(INPUTS);
            let mut tape = Tape::default();
            for (row, inputs) in network.inputs(&mut tape, ROWS).zip(inputs.chunks(INPUTS)) {
                row.copy_from_slice(&singles(inputs));
            }
            network.forward(&mut tape);
            check(&shapes, &parameters, &inputs, &network, &mut tape);
        }
    }
}

/// Σ weights · the values after `layers`, over all rows.
fn weighted(shapes: &[Shape], layers: usize, parameters: &[f64], inputs: &[f64]) -> f64 {
    let row = |inputs| {
        let values = plain(shapes, layers, parameters, inputs);
        crate::vector::dot(&values, &numbers(values.len(), 2.0))
    };
    inputs.chunks(INPUTS).map(row).sum()
}

fn set_derivatives(network: &Mlp, tape: &mut Tape) {
    for row in tape.outputs_and_derivatives().1.chunks_mut(network.width()) {
        row[..OUTPUTS].copy_from_slice(&singles(&numbers(OUTPUTS, 2.0)));
    }
}

#[test]
fn the_forward_pass_matches_the_plain_formula() {
    for_each_network(|shapes, parameters, inputs, network, tape| {
        assert_eq!(network.parameters().collect::<Vec<_>>(), singles(parameters));
        for (found, inputs) in tape.outputs().chunks(network.width()).zip(inputs.chunks(INPUTS)) {
            let expected = plain(shapes, shapes.len(), parameters, inputs);
            assert!(found.iter().zip(expected).all(|(&found, expected)| (f64::from(found) - expected).abs() < 1e-3));
        }
    });
}

#[test]
fn parameter_gradients_match_finite_differences_and_add_up() {
    for_each_network(|shapes, parameters, inputs, network, tape| {
        let (mut gradient, mut total) = (Gradient::default(), vec![0.0; parameters.len()]);
        for pass in 0..3 {
            if pass == 1 {
                gradient.clear();
            }
            set_derivatives(network, tape);
            network.backward(tape, &mut gradient);
        }
        network.add_gradient(&gradient, &mut total);
        assert_is_derivative(&total, parameters, |parameters| 2.0 * weighted(shapes, shapes.len(), parameters, inputs));
    });
}

#[test]
fn input_derivatives_match_finite_differences() {
    for_each_network(|shapes, parameters, inputs, network, tape| {
        set_derivatives(network, tape);
        let found: Vec<f64> = network.input_derivatives(tape).flatten().map(|&x| x.into()).collect();
        assert_is_derivative(&found, inputs, |inputs| weighted(shapes, shapes.len(), parameters, inputs));

        let last = shapes.len() - 1;
        let weights = singles(&numbers(shapes[last].inputs, 2.0));
        let found: Vec<f64> = network.feature_derivatives(tape, &weights).flatten().map(|&x| x.into()).collect();
        assert_is_derivative(&found, inputs, |inputs| weighted(shapes, last, parameters, inputs));
    });
}

mod convolutions {
    use super::*;
    use crate::layers::convolution::{ConvolutionTape, Convolutions, Stage};

    /// The sides are not whole numbers of strides, so the last patches overlap the ones before.
    const TOWER: [Stage; 3] = [
        Stage { size: [6, 8], channels: 2, kernel: [3, 3], stride: [2, 2], outputs: 16 },
        Stage { size: [3, 4], channels: 16, kernel: [2, 1], stride: [1, 2], outputs: 16 },
        Stage { size: [2, 3], channels: 16, kernel: [2, 3], stride: [1, 1], outputs: 16 },
    ];
    const CORNERS: [(&[usize], &[usize]); 3] = [(&[0, 2, 3], &[0, 2, 4, 5]), (&[0, 1], &[0, 2, 3]), (&[0], &[0])];

    fn plain_features(mut parameters: &[f64], image: &[f64]) -> Vec<f64> {
        let mut image = image.to_vec();
        for (stage, (tops, lefts)) in TOWER.iter().zip(CORNERS) {
            let (own, mut next) = (parameters.split_off(..stage.shape().size()).unwrap(), Vec::new());
            for (top, left) in tops.iter().flat_map(|top| lefts.iter().map(move |left| (top, left))) {
                let pixels =
                    (0..stage.kernel[0]).flat_map(|y| (0..stage.kernel[1]).map(move |x| (top + y) * stage.size[1] + left + x));
                let patch: Vec<f64> =
                    pixels.flat_map(|pixel| image[pixel * stage.channels..][..stage.channels].to_vec()).collect();
                next.extend(plain(&[stage.shape()], 1, own, &patch));
            }
            image = next;
        }
        image
    }

    #[test]
    fn two_towers_match_the_plain_formula_and_finite_differences() {
        assert!(Stage::is_tower(&TOWER, [6, 8], 2) && !Stage::is_tower(&TOWER[..2], [6, 8], 2));
        let size: usize = TOWER.iter().map(|stage| stage.shape().size()).sum();
        let (parameters, images, weights) = (numbers(2 * size, 0.3), numbers(2 * 2 * 96, 1.1), numbers(2 * 32, 2.0));
        let image = |row: usize, tower: usize| &images[(2 * row + tower) * 96..][..96];
        let expected = |parameters: &[f64]| -> Vec<f64> {
            (0..4).flat_map(|i| plain_features(&parameters[i % 2 * size..][..size], image(i / 2, i % 2))).collect()
        };
        let towers = Convolutions::new(vec![TOWER.to_vec(); 2], &singles(&parameters)).trainable();
        let (mut image_tape, mut features) = (ConvolutionTape::default(), [0.0; 64]);
        for is_kept in [false, true] {
            image_tape.is_kept = is_kept;
            let mut rows: Vec<&mut [f32]> = features.chunks_mut(32).collect();
            towers.forward(&mut image_tape, &mut rows, |row, tower, pixels| pixels.copy_from_slice(&singles(image(row, tower))));
            assert!(
                features.iter().zip(expected(&parameters)).all(|(&found, expected)| (f64::from(found) - expected).abs() < 1e-3)
            );
        }
        let (mut gradients, mut total) = (Vec::new(), vec![0.0; parameters.len()]);
        towers.backward(&mut image_tape, &singles(&weights), &mut gradients);
        towers.add_gradients(&gradients, &mut total);
        assert_is_derivative(&total, &parameters, |parameters| crate::vector::dot(&expected(parameters), &weights));
    }
}
