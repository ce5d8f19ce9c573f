//! Compiles `proto/` to Rust, and to descriptors for the text and JSON forms. Needs no `protoc`.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

const FILES: [&str; 5] =
    ["tensor.proto", "graph.proto", "saved_model.proto", "session.proto", "serving.proto"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_imports(true).open_files(FILES)?;
    let descriptors = PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin");
    fs::write(descriptors, compiler.encode_file_descriptor_set())?;
    prost_build::Config::new()
        .btree_map(["."])
        .bytes([".tensorflow.TensorProto.tensor_content"])
        .boxed(".tensorflow.AttrValue.value.tensor")
        .boxed(".tensorflow.AttrValue.value.list")
        .compile_fds(compiler.file_descriptor_set())?;
    prost_build::Config::new()
        .bytes([".onnx.TensorProto.raw_data"])
        .compile_fds(protox::compile(["onnx.proto"], ["proto"])?)?;
    Ok(())
}
