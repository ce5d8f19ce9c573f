//! Tensors into ONNX Runtime and out of it, without copies.

use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::{mem, slice};

use arrow::buffer::{Buffer, MutableBuffer};
use ort_sys::{ONNXTensorElementDataType, OrtApi, OrtValue};

use super::library::{Library, Owned, check};
use crate::base::tensor::{Elements, Tensor};
use crate::codec::proto::onnx;

/// A value that reads a tensor's memory in place.
pub(super) struct View<'a>(Owned<OrtValue>, PhantomData<&'a Tensor>);

impl<'a> View<'a> {
    pub fn of(library: &Library, tensor: &'a Tensor) -> Result<Self, String> {
        let Tensor { dtype, shape, elements } = tensor;
        let (Some(code), Some(width), Elements::Plain(bytes)) =
            (onnx::type_code(*dtype), dtype.width(), elements)
        else {
            return Err(format!("it takes no {dtype} tensor"));
        };
        if shape.iter().try_fold(width, |all, size| all.checked_mul(*size)) != Some(bytes.len()) {
            return Err(format!("a {dtype} tensor does not fill its shape {shape:?}"));
        }
        let dims: Vec<i64> = shape.iter().map(|size| *size as i64).collect();
        let api = library.api;
        // SAFETY: the C API numbers types as the format does. The bytes fill the shape and outlive
        // the view, and the library writes to neither an input nor our copy of a constant.
        let value = unsafe {
            let code = mem::transmute::<i32, ONNXTensorElementDataType>(code);
            let (memory, data) = (library.memory.raw, bytes.as_ptr().cast_mut().cast());
            Owned::new(api, api.ReleaseValue, |out| {
                let create = api.CreateTensorWithDataAsOrtValue;
                create(memory, data, bytes.len(), dims.as_ptr(), dims.len(), code, out)
            })?
        };
        Ok(Self(value, PhantomData))
    }

    pub fn pointers(views: &[Self]) -> Vec<*const OrtValue> {
        views.iter().map(|view| view.0.raw.cast_const()).collect()
    }
}

/// An output of a run on `inputs`. It keeps its memory alive, even after its session has closed.
///
/// # Safety
/// `value` is a live value, which nothing writes to any more.
pub(super) unsafe fn into_tensor(
    api: &OrtApi,
    value: Owned<OrtValue>,
    inputs: &[Tensor],
) -> Result<Tensor, String> {
    let (mut code, mut rank, mut data) = (0_i32, 0, ptr::null_mut());
    // SAFETY: the value is live, the type is written as a C enum, and `dims` has room for the rank.
    let dims = unsafe {
        let info = Owned::new(api, api.ReleaseTensorTypeAndShapeInfo, |out| {
            (api.GetTensorTypeAndShape)(value.raw, out)
        })?;
        check(api, (api.GetTensorElementType)(info.raw, (&raw mut code).cast()))?;
        check(api, (api.GetDimensionsCount)(info.raw, &mut rank))?;
        let mut dims = vec![0; rank];
        check(api, (api.GetDimensions)(info.raw, dims.as_mut_ptr(), rank))?;
        check(api, (api.GetTensorMutableData)(value.raw, &mut data))?;
        dims
    };
    let dtype = onnx::dtype_of(code).ok_or_else(|| format!("an output has type number {code}"))?;
    let shape: Vec<usize> = dims.iter().map(|size| *size as usize).collect();
    let bytes = shape.iter().product::<usize>() * dtype.width().unwrap_or(0);
    let buffer = match NonNull::new(data.cast::<u8>()) {
        _ if bytes == 0 => MutableBuffer::new(0).into(),
        None => return Err("an output has no elements".to_owned()),
        // An input that is also an output comes back as our own view, which owns nothing.
        Some(data) if inputs.iter().any(|input| holds(input, data)) => {
            // SAFETY: the input has `bytes` bytes at `data`, and is borrowed while they are copied.
            Buffer::from_slice_ref(unsafe { slice::from_raw_parts(data.as_ptr(), bytes) })
        }
        // SAFETY: the value owns these bytes, and a share of the allocator that they came from.
        Some(data) => unsafe { Buffer::from_custom_allocation(data, bytes, Arc::new(value)) },
    };
    Ok(Tensor { dtype, shape, elements: Elements::Plain(buffer) })
}

fn holds(tensor: &Tensor, address: NonNull<u8>) -> bool {
    matches!(&tensor.elements, Elements::Plain(bytes)
        if bytes.as_ptr_range().contains(&address.as_ptr().cast_const()))
}
