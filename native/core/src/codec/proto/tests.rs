use arrow::array::BinaryArray;
use arrow::buffer::Buffer;
use prost::Message;

use super::tensor::{decode, decode_bytes, encode, parse, serving_form};
use super::text::{Unknown, from_text};
use super::*;
use crate::Error;
use crate::base::settings::Limits;
use crate::base::tensor::{Elements, Tensor};

fn elements(text: &str) -> Elements {
    parse(text, &Limits::default()).unwrap().elements
}

fn refusal(text: &str) -> String {
    parse(text, &Limits::default()).unwrap_err().to_string()
}

fn vector(dtype: &str, size: usize, values: &str) -> String {
    format!("dtype: {dtype} tensor_shape {{ dim {{ size: {size} }} }} {values}")
}

pub(crate) fn random_tensor(random: &mut fastrand::Rng) -> Tensor {
    let dtype = random.choice(DType::ALL).unwrap();
    let shape: Vec<usize> = (0..random.usize(..4)).map(|_| random.usize(..4)).collect();
    let count: usize = shape.iter().product();
    // Without 0x7f and 0xff no float is a NaN, whose payload a list need not keep.
    let most = if dtype == DType::Bool { 1 } else { 0xff };
    let byte = |random: &mut fastrand::Rng| match random.u8(..=most) {
        byte if dtype.plain().is_float() && byte & 0x7f == 0x7f => 0,
        byte => byte,
    };
    let elements = match dtype.width() {
        Some(width) => {
            let bytes: Vec<u8> = (0..count * width).map(|_| byte(random)).collect();
            Elements::Plain(Buffer::from_slice_ref(bytes))
        }
        None => {
            let string = |_| (0..random.usize(..40)).map(|_| byte(random)).collect::<Vec<u8>>();
            Elements::Strings(BinaryArray::from_iter_values((0..count).map(string)))
        }
    };
    Tensor { dtype, shape, elements }
}

#[test]
fn random_tensors_survive_both_forms() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let tensor = random_tensor(&mut random);
        for proto in [encode(&tensor), serving_form(&tensor)] {
            assert_eq!(decode_bytes(&proto.encode_to_vec(), &Limits::default()).unwrap(), tensor);
        }
    }
}

#[test]
fn a_damaged_proto_gives_an_error_or_a_tensor_that_fills_its_shape() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut limits = Limits::default();
    limits.tensor_bytes.value = 1 << 16;
    for _ in 0..5000 {
        let form = if random.bool() { encode } else { serving_form };
        let mut bytes = form(&random_tensor(&mut random)).encode_to_vec();
        let place = random.usize(..bytes.len());
        bytes[place] = random.u8(..);
        let Ok(tensor) = decode_bytes(&bytes, &limits) else { continue };
        let count = match &tensor.elements {
            Elements::Plain(buffer) => buffer.len() / tensor.dtype.width().unwrap(),
            Elements::Strings(strings) => strings.iter().count(),
        };
        assert_eq!(count, tensor.shape.iter().product::<usize>());
    }
}

#[test]
fn a_short_list_is_filled_with_its_last_value_and_an_empty_one_with_zeros() {
    let floats = |values: &[f32]| Elements::Plain(Buffer::from_slice_ref(values));
    assert_eq!(elements(&vector("DT_FLOAT", 3, "float_val: [1, -2.5]")), floats(&[1., -2.5, -2.5]));
    assert_eq!(elements(&vector("DT_FLOAT", 2, "")), floats(&[0., 0.]));
    let complex = vector("DT_COMPLEX64", 2, "scomplex_val: 1 scomplex_val: 2");
    assert_eq!(elements(&complex), floats(&[1., 2., 1., 2.]));
    let strings = BinaryArray::from_iter_values([&b"a}"[..], b"\xff\"", b"\xff\""]);
    let text = vector("DT_STRING", 3, r#"string_val: 'a}' string_val: "\377" "\"" # note"#);
    assert_eq!(elements(&text), Elements::Strings(strings));
}

#[test]
fn json_is_read_with_either_spelling_of_a_field() {
    let json =
        r#"{"dtype": "DT_HALF", "tensorShape": {"dim": [{"size": "2"}]}, "half_val": [15360]}"#;
    assert_eq!(elements(json), Elements::Plain(Buffer::from_slice_ref([half::f16::ONE; 2])));
}

#[test]
fn strings_are_read_from_tensor_content() {
    let text = vector("DT_STRING", 2, r#"tensor_content: "\001\002abc""#);
    assert_eq!(elements(&text), Elements::Strings(BinaryArray::from_iter_values(["a", "bc"])));
}

#[test]
fn a_proto_that_would_be_misread_is_refused_with_the_reason() {
    for (text, reason) in [
        (vector("DT_RESOURCE", 1, ""), "type resource"),
        (vector("DT_VARIANT", 1, ""), "type variant"),
        (vector("DT_FLOAT", 1, "float_val: [1, 2]"), "has 2 values"),
        (vector("DT_FLOAT", 1, "int_val: 1"), "holds int_val; expected float_val"),
        (vector("DT_UINT8", 1, "int_val: 256"), "cannot hold 256"),
        (vector("DT_INT32", 1, "tensor_content: 'abc'"), "has 3 bytes"),
        (vector("DT_FLOAT", 1, "floats: 1"), "no field 'floats'"),
        ("dtype: DT_FLOAT tensor_shape { dim { size: -1 } }".to_owned(), "unknown size"),
        ("variant_val { tensors { ".repeat(10_000), "nested more than"),
    ] {
        assert!(refusal(&text).contains(reason), "{}", refusal(&text));
    }
}

#[test]
fn a_small_proto_that_declares_a_huge_tensor_meets_the_limit() {
    let numbers = TensorProto {
        dtype: DType::Int64 as i32,
        tensor_shape: Some(TensorShapeProto::of(&[1 << 30, 1 << 30])),
        ..TensorProto::default()
    };
    let strings = TensorProto {
        dtype: DType::String as i32,
        tensor_shape: Some(TensorShapeProto::of(&[1 << 24])),
        string_val: vec![vec![0; 1000]],
        ..TensorProto::default()
    };
    for proto in [numbers, strings] {
        assert!(matches!(decode(&proto, &Limits::default()), Err(Error::Limit { .. })));
    }
}

#[test]
fn undeclared_fields_of_a_text_graph_are_skipped() {
    let text = r#"debug_info { files: ["}", 'x'] [a.b/c] < d: -1 > } node { new: 3, name: "n" }"#;
    let graph: GraphDef = from_text("GraphDef", text, Unknown::Skip).unwrap();
    assert_eq!(graph.node, [NodeDef { name: "n".to_owned(), ..NodeDef::default() }]);
}
