//! Tensors into TensorFlow and out of it.
//!
//! Inputs are copied, because a model may keep one, or write to it, after the call. An output is
//! lent to Arrow when nothing else in TensorFlow refers to its memory, and is copied otherwise.

use std::ffi::{c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::{mem, slice};

use arrow::array::{Array, BinaryArray, BinaryBuilder};
use arrow::buffer::{Buffer, MutableBuffer};
use tensorflow_sys_runtime::{self as sys, TF_DataType, TF_TString, TF_Tensor};

use super::library::Direct;
use super::{Failure, Library};
use crate::base::tensor::{DType, Elements, Tensor};
use crate::codec::proto::dtype_name;

/// TensorFlow aborts the process on a shape of a higher rank.
const HIGHEST_RANK: usize = 253;

/// The one owner of a live `TF_Tensor`. A slice of these is the array that a run takes.
#[repr(transparent)]
pub(super) struct Handle(NonNull<TF_Tensor>);

// SAFETY: a tensor is bound to no thread, and its buffer is counted atomically.
unsafe impl Send for Handle {}
// SAFETY: nothing changes a tensor through a shared handle.
unsafe impl Sync for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: we own the tensor.
        unsafe { sys::TF_DeleteTensor(self.0.as_ptr()) }
    }
}

impl Handle {
    /// # Safety
    /// `tensor` is null, or a live tensor that nothing else will delete.
    pub unsafe fn own(tensor: *mut TF_Tensor) -> Option<Self> {
        NonNull::new(tensor).map(Self)
    }

    /// A copy of `tensor` in memory that TensorFlow frees.
    pub fn copy_of(library: &'static Library, tensor: &Tensor) -> Result<Self, Failure> {
        let Tensor { dtype, shape, elements } = tensor;
        let misfit = || Failure::new(format!("a {dtype} tensor does not fill its shape {shape:?}"));
        let count = element_count(shape).ok_or_else(misfit)?;
        let dims: Vec<i64> = shape.iter().map(|size| *size as i64).collect();
        let handle = match (elements, dtype.width()) {
            (Elements::Plain(bytes), Some(width))
                if count.checked_mul(width) == Some(bytes.len()) =>
            {
                // SAFETY: the shape is valid, and the bytes fill it.
                unsafe { Self::of_numbers(*dtype, &dims, bytes) }
            }
            (Elements::Strings(strings), None) if count == strings.len() => {
                // SAFETY: the shape is valid, and the strings fill it.
                unsafe { Self::of_strings(library, &dims, strings) }
            }
            _ => return Err(misfit()),
        };
        handle.ok_or_else(|| Failure::new(format!("out of memory for a {shape:?} tensor")))
    }

    /// # Safety
    /// The library is loaded, and `bytes` are exactly the elements of the valid shape `dims`.
    unsafe fn of_numbers(dtype: DType, dims: &[i64], bytes: &[u8]) -> Option<Self> {
        // SAFETY: each number of `DType` is one of `TF_DataType`, which is a `u32`. The new
        // tensor is ours alone, and has room for `bytes` unless its data is null.
        unsafe {
            let dtype = mem::transmute::<u32, TF_DataType>(dtype as u32);
            let rank = dims.len() as c_int;
            let handle =
                Self::own(sys::TF_AllocateTensor(dtype, dims.as_ptr(), rank, bytes.len()))?;
            if !bytes.is_empty() {
                let data = NonNull::new(sys::TF_TensorData(handle.0.as_ptr()))?;
                ptr::copy_nonoverlapping(bytes.as_ptr(), data.as_ptr().cast(), bytes.len());
            }
            Some(handle)
        }
    }

    /// Each string owns its bytes: TensorFlow copies a view as a view, which a table could keep.
    ///
    /// # Safety
    /// `strings` are exactly the elements of the valid shape `dims`.
    unsafe fn of_strings(
        library: &'static Library,
        dims: &[i64],
        strings: &BinaryArray,
    ) -> Option<Self> {
        // SAFETY: all zeros is the empty string (TF_TString_Init, in ctstring_internal.h).
        let mut cells = vec![unsafe { mem::zeroed::<TF_TString>() }; strings.len()];
        for (index, cell) in cells.iter_mut().enumerate() {
            let value = strings.value(index);
            // SAFETY: the cell is a valid string, and `value` is read during the call only.
            unsafe { (library.direct.string_copy)(cell, value.as_ptr().cast(), value.len()) };
        }
        let bytes = size_of_val(cells.as_slice());
        let data = Box::into_raw(cells.into_boxed_slice()).cast();
        let direct = ptr::from_ref(&library.direct).cast_mut().cast();
        let (dtype, rank) = (TF_DataType::TF_STRING, dims.len() as c_int);
        // SAFETY: the cells fill the shape, and are TensorFlow's until it calls `free_strings`.
        unsafe {
            let free = Some(free_strings as _);
            Self::own(sys::TF_NewTensor(dtype, dims.as_ptr(), rank, data, bytes, free, direct))
        }
    }

    pub fn shape(&self) -> Vec<usize> {
        let raw = self.0.as_ptr();
        // SAFETY: the tensor is live, and each axis is below its rank.
        unsafe { (0..sys::TF_NumDims(raw)).map(|axis| sys::TF_Dim(raw, axis) as usize).collect() }
    }

    /// The values of an output.
    pub fn into_tensor(self, library: &Library) -> Result<Tensor, Failure> {
        self.convert(library, Self::into_buffer)
    }

    /// The same with no copy of its numbers, whatever else refers to them.
    ///
    /// # Safety
    /// Nothing will write to the tensor's memory.
    pub unsafe fn into_shared(self, library: &Library) -> Result<Tensor, Failure> {
        self.convert(library, |handle, bytes| {
            let data = handle.data(bytes)?;
            // SAFETY: the handle keeps the bytes alive, and the caller vouches that they stay.
            Ok(unsafe { Buffer::from_custom_allocation(data, bytes, Arc::new(handle)) })
        })
    }

    fn convert(
        self,
        library: &Library,
        numbers: fn(Self, usize) -> Result<Buffer, Failure>,
    ) -> Result<Tensor, Failure> {
        // SAFETY: the tensor is live.
        let code = unsafe { (library.direct.tensor_type)(self.0.as_ptr()) };
        let shape = self.shape();
        let dtype = DType::from_code(code).ok_or_else(|| {
            Failure::new(format!("a tensor of type {} cannot be fetched", dtype_name(code)))
        })?;
        let count = shape.iter().product::<usize>();
        let elements = match dtype.width() {
            Some(_) if count == 0 => Elements::Plain(MutableBuffer::new(0).into()),
            Some(width) => Elements::Plain(numbers(self, count * width)?),
            None => Elements::Strings(self.strings(&library.direct, count)?),
        };
        Ok(Tensor { dtype, shape, elements })
    }

    /// Where the elements are, if there are at least `bytes` of them.
    fn data(&self, bytes: usize) -> Result<NonNull<u8>, Failure> {
        // SAFETY: the tensor is live.
        let (data, size) = unsafe {
            (sys::TF_TensorData(self.0.as_ptr()), sys::TF_TensorByteSize(self.0.as_ptr()))
        };
        let data = NonNull::new(data.cast()).filter(|_| size >= bytes);
        data.ok_or_else(|| Failure::new("the model returned an uninitialized tensor".to_owned()))
    }

    fn into_buffer(self, bytes: usize) -> Result<Buffer, Failure> {
        let data = self.data(bytes)?;
        // SAFETY: the tensor is live. A move leaves us the result in place of the argument.
        let Some(sole) = (unsafe { Self::own(sys::TF_TensorMaybeMove(self.0.as_ptr())) }) else {
            // SAFETY: the tensor keeps `bytes` bytes at `data` alive while they are copied.
            return Ok(Buffer::from_slice_ref(unsafe {
                slice::from_raw_parts(data.as_ptr(), bytes)
            }));
        };
        mem::forget(self);
        let data = sole.data(bytes)?;
        // SAFETY: only `sole` refers to these bytes, so they stay, unchanged, while Arrow holds it.
        Ok(unsafe { Buffer::from_custom_allocation(data, bytes, Arc::new(sole)) })
    }

    /// The elements of a string tensor that has `count` of them.
    fn strings(&self, direct: &Direct, count: usize) -> Result<BinaryArray, Failure> {
        if count == 0 {
            return Ok(BinaryBuilder::with_capacity(0, 0).finish());
        }
        let data = self.data(count * size_of::<TF_TString>())?;
        // SAFETY: a string tensor is an array of valid strings, alive as long as `self`.
        let cells = unsafe { slice::from_raw_parts(data.as_ptr().cast::<TF_TString>(), count) };
        // SAFETY: the cell is a valid string.
        let size = |cell: &TF_TString| unsafe { (direct.string_size)(cell) };
        let bytes: usize = cells.iter().map(size).sum();
        if i32::try_from(bytes).is_err() {
            return Err(Failure::new(format!(
                "one call returned {bytes} bytes of strings, and 2 GiB fit; lower batch_size"
            )));
        }
        let mut strings = BinaryBuilder::with_capacity(count, bytes);
        for cell in cells {
            strings.append_value(match size(cell) {
                0 => &[],
                // SAFETY: a string that is not empty has `size` bytes at its data pointer.
                size => unsafe { slice::from_raw_parts((direct.string_data)(cell).cast(), size) },
            });
        }
        Ok(strings.finish())
    }
}

/// The elements of a shape, if TensorFlow can hold the shape.
fn element_count(shape: &[usize]) -> Option<usize> {
    let grow = |count: i64, size: &usize| count.checked_mul(i64::try_from(*size).ok()?.max(1));
    shape.iter().try_fold(1, grow).filter(|_| shape.len() <= HIGHEST_RANK)?;
    Some(shape.iter().product())
}

/// # Safety
/// The arguments are those that `of_strings` gave to `TF_NewTensor`, and this is their last use.
unsafe extern "C" fn free_strings(data: *mut c_void, bytes: usize, direct: *mut c_void) {
    let cells = ptr::slice_from_raw_parts_mut(data.cast(), bytes / size_of::<TF_TString>());
    // SAFETY: `cells` is the leaked box of valid strings, and `direct` is static.
    unsafe {
        let mut cells: Box<[TF_TString]> = Box::from_raw(cells);
        cells.iter_mut().for_each(|cell| ((*direct.cast::<Direct>()).string_free)(cell));
    }
}
