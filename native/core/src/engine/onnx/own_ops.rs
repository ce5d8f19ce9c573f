//! Offers the kernels of `kernel/fused` to ONNX Runtime, as its op `tfscore.Kernel`.
//!
//! The op has any number of inputs and of float outputs. Its attribute `kernel` is a [`Kernel`] as JSON.

use std::cell::Cell;
use std::ffi::{CString, c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{mem, ptr, slice};

use ort_sys::{
    self as sys, ONNXTensorElementDataType as Type, OrtApi, OrtCustomOp, OrtCustomOpDomain,
    OrtCustomOpInputOutputCharacteristic as Presence, OrtKernelContext, OrtStatusPtr,
};

use super::library::{Owned, check};
use super::value::Foreign;
use crate::base::tensor::DType;
use crate::kernel::fused::{Kernel, Operand, Output, Work};

const BUG: &str = "it hit a bug";

/// What the library keeps for a node.
struct Node {
    api: &'static OrtApi,
    kernel: Kernel,
}

/// The domain of our op, which lives for good.
pub(super) fn domain(api: &OrtApi) -> Result<Owned<OrtCustomOpDomain>, String> {
    extern "system" fn name(_: *const OrtCustomOp) -> *const c_char {
        c"Kernel".as_ptr()
    }
    extern "system" fn on_cpu(_: *const OrtCustomOp) -> *const c_char {
        ptr::null()
    }
    extern "system" fn one_list(_: *const OrtCustomOp) -> usize {
        1
    }
    extern "system" fn number<const N: c_int>(_: *const OrtCustomOp) -> c_int {
        N
    }
    extern "system" fn any_type(_: *const OrtCustomOp, _: usize) -> Type {
        Type::ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED
    }
    extern "system" fn floats(_: *const OrtCustomOp, _: usize) -> Type {
        Type::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT
    }
    extern "system" fn any_count(_: *const OrtCustomOp, _: usize) -> Presence {
        Presence::INPUT_OUTPUT_VARIADIC
    }
    extern "system" fn memory(_: *const OrtCustomOp, _: usize) -> sys::OrtMemType {
        sys::OrtMemType::OrtMemTypeDefault
    }

    let op = Box::new(OrtCustomOp {
        version: sys::ORT_API_VERSION,
        GetName: Some(name),
        GetExecutionProviderType: Some(on_cpu),
        GetInputTypeCount: Some(one_list),
        GetOutputTypeCount: Some(one_list),
        GetInputType: Some(any_type),
        GetOutputType: Some(floats),
        GetInputCharacteristic: Some(any_count),
        GetOutputCharacteristic: Some(any_count),
        GetVariadicInputMinArity: Some(number::<1>),
        GetVariadicOutputMinArity: Some(number::<1>),
        GetVariadicInputHomogeneity: Some(number::<0>),
        GetVariadicOutputHomogeneity: Some(number::<1>),
        GetInputMemoryType: Some(memory),
        CreateKernelV2: Some(create),
        KernelComputeV2: Some(compute),
        KernelDestroy: Some(destroy),
        // SAFETY: the other fields are optional functions, of which zero means none.
        ..unsafe { mem::zeroed() }
    });
    // SAFETY: the function makes what its partner releases, and the op is never freed.
    unsafe {
        let create = |out: &mut _| (api.CreateCustomOpDomain)(c"tfscore".as_ptr(), out);
        let domain = Owned::new(api, api.ReleaseCustomOpDomain, create)?;
        check(api, (api.CustomOpDomain_Add)(domain.raw, Box::into_raw(op))).map(|()| domain)
    }
}

/// Runs `work` for the library, which must not see a panic.
fn status_of(api: &OrtApi, work: impl FnOnce() -> Result<(), String>) -> OrtStatusPtr {
    let Err(reason) = catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(BUG.to_owned())) else {
        return OrtStatusPtr(ptr::null_mut());
    };
    let reason = CString::new(reason).unwrap_or_default();
    // SAFETY: the library copies the string.
    unsafe { (api.CreateStatus)(sys::OrtErrorCode::ORT_FAIL, reason.as_ptr()) }
}

unsafe extern "system" fn create(
    _: *const OrtCustomOp,
    api: *const OrtApi,
    info: *const sys::OrtKernelInfo,
    node: *mut *mut c_void,
) -> OrtStatusPtr {
    // SAFETY: the table lives for good, `text` has the length that was asked for, and the library
    // gives a place for the node.
    unsafe {
        let (api, mut length) = (&*api, 0);
        status_of(api, || {
            let read = api.KernelInfoGetAttribute_string;
            check(api, read(info, c"kernel".as_ptr(), ptr::null_mut(), &mut length))?;
            let mut text = vec![0_u8; length];
            check(api, read(info, c"kernel".as_ptr(), text.as_mut_ptr().cast(), &mut length))?;
            let kernel = serde_json::from_slice(&text[..length - 1]).map_err(|e| e.to_string())?;
            node.write(Box::into_raw(Box::new(Node { api, kernel })).cast());
            Ok(())
        })
    }
}

unsafe extern "system" fn destroy(node: *mut c_void) {
    if !node.is_null() {
        // SAFETY: `create` made it, and the library is done with it.
        drop(unsafe { Box::from_raw(node.cast::<Node>()) });
    }
}

unsafe extern "system" fn compute(
    node: *mut c_void,
    context: *mut OrtKernelContext,
) -> OrtStatusPtr {
    // SAFETY: `create` made the node, and the context is this call's. Its outputs have the lengths
    // that they were asked for. The library waits for its threads, which borrow `shared`.
    unsafe {
        let Node { api, kernel } = &*node.cast::<Node>();
        status_of(api, || {
            let inputs = inputs(api, context)?;
            let (work, mut outputs) = (kernel.work(&inputs)?, Vec::new());
            for (index, shape) in work.shapes.iter().enumerate() {
                let sizes = Vec::from_iter(shape.iter().map(|size| *size as i64));
                let (make, mut value) = (api.KernelContext_GetOutput, ptr::null_mut());
                check(api, make(context, index, sizes.as_ptr(), sizes.len(), &mut value))?;
                let start = Foreign::of(api, value)?.address as *const Cell<f32>;
                outputs.push(slice::from_raw_parts(start, shape.iter().product()));
            }
            let shared = Shared { work, outputs, has_failed: AtomicBool::new(false) };
            let (parts, address) = (shared.work.parts, (&raw const shared).cast_mut().cast());
            check(api, (api.KernelContext_ParallelFor)(context, run_part, parts, 0, address))?;
            if shared.has_failed.into_inner() { Err(BUG.to_owned()) } else { Ok(()) }
        })
    }
}

/// # Safety
/// `context` is that of a call of `api`, which outlasts the result.
unsafe fn inputs<'a>(
    api: &OrtApi,
    context: *mut OrtKernelContext,
) -> Result<Vec<Operand<'a>>, String> {
    let mut count = 0;
    // SAFETY: each index is below the count, and a tensor's elements fill its shape.
    unsafe {
        check(api, (api.KernelContext_GetInputCount)(context, &mut count))?;
        let input = |index: usize| {
            let mut value = ptr::null();
            check(api, (api.KernelContext_GetInput)(context, index, &mut value))?;
            let Foreign { dtype, shape, address } = Foreign::of(api, value.cast_mut())?;
            let (length, mut operand) =
                (shape.iter().product(), Operand { shape, ..Operand::default() });
            match dtype {
                _ if length == 0 => return Err("a tensor is empty".to_owned()),
                DType::Float32 => operand.floats = slice::from_raw_parts(address as _, length),
                DType::Float64 => operand.doubles = slice::from_raw_parts(address as _, length),
                DType::Int32 => operand.ints = slice::from_raw_parts(address as _, length),
                DType::Int64 => operand.longs = slice::from_raw_parts(address as _, length),
                _ => return Err(format!("it takes no {dtype} tensor")),
            }
            Ok(operand)
        };
        (0..count).map(input).collect()
    }
}

/// What the threads of one call share.
struct Shared<'a> {
    work: Work<'a>,
    outputs: Vec<Output<'a>>,
    has_failed: AtomicBool,
}

unsafe extern "system" fn run_part(shared: *mut c_void, part: usize) {
    // SAFETY: it is that of a call that is waiting for us. No two parts touch one cell of an output.
    let Shared { work, outputs, has_failed } = unsafe { &*shared.cast::<Shared>() };
    if catch_unwind(AssertUnwindSafe(|| (work.run)(part, outputs))).is_err() {
        has_failed.store(true, Ordering::Relaxed);
    }
}
