//! Adds nodes to an ONNX graph. Each method returns the name of its output.

use super::proto::{Attribute, Graph, Node, Tensor, ValueInfo};
use detector::kernels::Activation;

#[derive(Default)]
pub struct GraphWriter(pub Graph);

impl GraphWriter {
    pub fn add_node(&mut self, op: &str, inputs: &[&str], attributes: &[Attribute]) -> String {
        let output = format!("{op}_{}", self.0.node.len());
        let input = inputs.iter().map(|input| input.to_string()).collect();
        self.0.node.push(Node {
            input,
            output: output.clone(),
            op_type: op.into(),
            attribute: attributes.into(),
        });
        output
    }

    pub fn add_constant(&mut self, mut tensor: Tensor) -> String {
        let name = format!("constant_{}", self.0.initializer.len());
        tensor.name = name.clone();
        self.0.initializer.push(tensor);
        name
    }

    /// Adds a binary `op` on `input` and the constant `tensor`.
    pub fn apply_constant(&mut self, op: &str, input: &str, tensor: Tensor) -> String {
        let constant = self.add_constant(tensor);
        self.add_node(op, &[input, &constant], &[])
    }

    pub fn apply_scalar(&mut self, op: &str, input: &str, number: f32) -> String {
        self.apply_constant(op, input, Tensor::floats(&[], vec![number]))
    }

    pub fn add_reshape(&mut self, input: &str, dims: &[usize]) -> String {
        self.apply_constant("Reshape", input, Tensor::ints(dims))
    }

    /// The part `span` of the last of three axes.
    pub fn add_slice(&mut self, input: &str, span: std::ops::Range<usize>) -> String {
        let [start, end, axis] =
            [span.start, span.end, 2].map(|index| self.add_constant(Tensor::ints(&[index])));
        self.add_node("Slice", &[input, &start, &end, &axis], &[])
    }

    pub fn concat(&mut self, inputs: &[String], axis: usize) -> String {
        let inputs: Vec<&str> = inputs.iter().map(String::as_str).collect();
        self.add_node("Concat", &inputs, &[Attribute::int("axis", axis)])
    }

    pub fn add_activation(&mut self, activation: Activation, input: String) -> String {
        match activation {
            Activation::Linear => input,
            Activation::Relu => self.add_node("Relu", &[&input], &[]),
            Activation::Sigmoid => self.add_node("Sigmoid", &[&input], &[]),
            Activation::HardSwish => self.add_node("HardSwish", &[&input], &[]),
            Activation::Silu => {
                let gate = self.add_node("Sigmoid", &[&input], &[]);
                self.add_node("Mul", &[&input, &gate], &[])
            }
        }
    }

    /// Makes `value` an output of the graph, under `name`.
    pub fn add_output(&mut self, name: &str, value: &str, dims: &[usize]) {
        let node = Node {
            input: vec![value.into()],
            output: name.into(),
            op_type: "Identity".into(),
            attribute: Vec::new(),
        };
        self.0.node.push(node);
        self.0.output.push(ValueInfo::floats(name, dims));
    }
}
