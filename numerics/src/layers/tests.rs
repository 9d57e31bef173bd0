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

fn set_slopes(network: &Mlp, tape: &mut Tape) {
    for row in tape.outputs_and_slopes().1.chunks_mut(network.width()) {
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
            set_slopes(network, tape);
            network.backward(tape, &mut gradient);
        }
        network.add_gradient(&gradient, &mut total);
        assert_is_derivative(&total, parameters, |parameters| 2.0 * weighted(shapes, shapes.len(), parameters, inputs));
    });
}

#[test]
fn input_slopes_match_finite_differences() {
    for_each_network(|shapes, parameters, inputs, network, tape| {
        set_slopes(network, tape);
        let found: Vec<f64> = network.input_slopes(tape).flatten().map(|&x| x.into()).collect();
        assert_is_derivative(&found, inputs, |inputs| weighted(shapes, shapes.len(), parameters, inputs));

        let last = shapes.len() - 1;
        let weights = singles(&numbers(shapes[last].inputs, 2.0));
        let found: Vec<f64> = network.feature_slopes(tape, &weights).flatten().map(|&x| x.into()).collect();
        assert_is_derivative(&found, inputs, |inputs| weighted(shapes, last, parameters, inputs));
    });
}
