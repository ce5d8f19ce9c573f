//! Tensors into ONNX Runtime and out of it, without copies.

use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::{mem, slice};

use arrow::buffer::{Buffer, MutableBuffer};
use ort_sys::{ONNXTensorElementDataType, OrtApi, OrtMemoryInfo, OrtValue};

use super::library::{Library, Owned, check};
use super::strings;
use crate::base::tensor::{DType, Elements, Tensor};
use crate::codec::proto::onnx;

/// A tensor whose memory something else owns, on the host or on a card.
pub struct Foreign {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub address: usize,
}

impl Foreign {
    fn bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.width().unwrap_or(0)
    }

    /// A value that reads it in place.
    ///
    /// # Safety
    /// Its elements fill its shape, lie where `memory` says, and outlive the value.
    pub(super) unsafe fn view(
        &self,
        api: &OrtApi,
        memory: &Owned<OrtMemoryInfo>,
    ) -> Result<Owned<OrtValue>, String> {
        let code = onnx::type_code(self.dtype)
            .ok_or_else(|| format!("it takes no {} tensor", self.dtype))?;
        let dims: Vec<i64> = self.shape.iter().map(|size| *size as i64).collect();
        // SAFETY: the C API numbers types as the format does, and the caller vouches for the bytes.
        // The library writes to neither an input nor our copy of a constant.
        unsafe {
            let code = mem::transmute::<i32, ONNXTensorElementDataType>(code);
            Owned::new(api, api.ReleaseValue, |out| {
                let (create, data) = (api.CreateTensorWithDataAsOrtValue, self.address as *mut _);
                create(memory.raw, data, self.bytes(), dims.as_ptr(), dims.len(), code, out)
            })
        }
    }

    /// What a value holds.
    ///
    /// # Safety
    /// `value` is a live tensor of `api`.
    pub(super) unsafe fn of(api: &OrtApi, value: *mut OrtValue) -> Result<Self, String> {
        let (mut code, mut rank, mut data) = (0_i32, 0, ptr::null_mut());
        // SAFETY: the value is live, the type is written as a C enum, and `dims` has room for the rank.
        let dims = unsafe {
            let info = Owned::new(api, api.ReleaseTensorTypeAndShapeInfo, |out| {
                (api.GetTensorTypeAndShape)(value, out)
            })?;
            check(api, (api.GetTensorElementType)(info.raw, (&raw mut code).cast()))?;
            check(api, (api.GetDimensionsCount)(info.raw, &mut rank))?;
            let mut dims = vec![0; rank];
            check(api, (api.GetDimensions)(info.raw, dims.as_mut_ptr(), rank))?;
            check(api, (api.GetTensorMutableData)(value, &mut data))?;
            dims
        };
        let dtype =
            onnx::dtype_of(code).ok_or_else(|| format!("an output has type number {code}"))?;
        let shape: Vec<usize> = dims.iter().map(|size| *size as usize).collect();
        Ok(Self { dtype, shape, address: data as usize })
    }
}

/// A value that reads a tensor's memory in place, unless it is of strings.
pub(super) struct View<'a>(Owned<OrtValue>, PhantomData<&'a Tensor>);

impl<'a> View<'a> {
    pub fn of(library: &Library, tensor: &'a Tensor) -> Result<Self, String> {
        let Tensor { dtype, shape, elements } = tensor;
        let (width, bytes) = match elements {
            Elements::Plain(bytes) => (dtype.width().unwrap_or(0), bytes),
            Elements::Strings(all) => {
                return Ok(Self(strings::copy_in(library.api, shape, all)?, PhantomData));
            }
        };
        if shape.iter().try_fold(width, |all, size| all.checked_mul(*size)) != Some(bytes.len()) {
            return Err(format!("a {dtype} tensor does not fill its shape {shape:?}"));
        }
        let foreign =
            Foreign { dtype: *dtype, shape: shape.clone(), address: bytes.as_ptr() as usize };
        // SAFETY: the bytes fill the shape, and outlive the view.
        Ok(Self(unsafe { foreign.view(library.api, &library.memory)? }, PhantomData))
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
    // SAFETY: the caller vouches for the value.
    let foreign = unsafe { Foreign::of(api, value.raw)? };
    let (bytes, Foreign { dtype, shape, address }) = (foreign.bytes(), foreign);
    if dtype == DType::String {
        // SAFETY: the value is live, and holds so many strings.
        let all = unsafe { strings::copy_out(api, &value, shape.iter().product())? };
        return Ok(Tensor { dtype, shape, elements: Elements::Strings(all) });
    }
    let buffer = match NonNull::new(address as *mut u8) {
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
