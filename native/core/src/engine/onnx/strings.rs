//! Tensors of strings, which ONNX Runtime keeps in a form of its own.

use std::ptr;

use arrow::array::{Array, BinaryArray};
use ort_sys::{ONNXTensorElementDataType, OrtApi, OrtValue};

use super::library::{Owned, check};

pub(super) fn copy_in(
    api: &OrtApi,
    shape: &[usize],
    strings: &BinaryArray,
) -> Result<Owned<OrtValue>, String> {
    let dims = Vec::from_iter(shape.iter().map(|size| *size as i64));
    let code = ONNXTensorElementDataType::ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING;
    // SAFETY: the library checks each index, and gives room for the bytes that were asked for.
    unsafe {
        let mut heap = ptr::null_mut();
        check(api, (api.GetAllocatorWithDefaultOptions)(&mut heap))?;
        let value = Owned::new(api, api.ReleaseValue, |out| {
            (api.CreateTensorAsOrtValue)(heap, dims.as_ptr(), dims.len(), code, out)
        })?;
        for index in 0..strings.len() {
            let (bytes, mut room) = (strings.value(index), ptr::null_mut());
            let resize = api.GetResizedStringTensorElementBuffer;
            check(api, resize(value.raw, index, bytes.len(), &mut room))?;
            ptr::copy_nonoverlapping(bytes.as_ptr(), room.cast(), bytes.len());
        }
        Ok(value)
    }
}

/// # Safety
/// `value` is a live tensor of `count` strings.
pub(super) unsafe fn copy_out(
    api: &OrtApi,
    value: &Owned<OrtValue>,
    count: usize,
) -> Result<BinaryArray, String> {
    let (mut length, mut starts) = (0, vec![0; count]);
    // SAFETY: both buffers have the lengths that the library is told.
    let bytes = unsafe {
        check(api, (api.GetStringTensorDataLength)(value.raw, &mut length))?;
        i32::try_from(length).map_err(|_| "an output holds more than 2 GiB of strings")?;
        let (mut bytes, read) = (vec![0_u8; length], api.GetStringTensorContent);
        check(api, read(value.raw, bytes.as_mut_ptr().cast(), length, starts.as_mut_ptr(), count))?;
        bytes
    };
    starts.push(length);
    Ok(BinaryArray::from_iter_values(starts.windows(2).map(|at| &bytes[at[0]..at[1]])))
}
