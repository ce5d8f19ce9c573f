//! Which GPU a task gets, and whether TensorFlow can use it.

use std::collections::BTreeMap;
use std::env;
use std::sync::Mutex;

use prost::Message;
use serde::Serialize;

use super::cuda::{self, Problem};
use super::{Config, Library, Session};
use crate::base::settings::Runtime;
use crate::base::sync::lock;
use crate::{Error, Result, usage};

const SETTING: &str = "spark.tfscore.device";
/// Stands for an address where Spark gave none. "0" would not do: that is the machine's first GPU.
const FIRST_VISIBLE: &str = "the first visible one";

static TRIED: Mutex<Tried> = Mutex::new(Tried { usable: Vec::new(), refused: BTreeMap::new() });

/// The GPUs that this process has tried.
#[derive(Default)]
struct Tried {
    /// CUDA's numbers. TensorFlow's `GPU:0` must mean one device for the life of the process, so
    /// each new one gets the next place.
    usable: Vec<usize>,
    /// By address.
    refused: BTreeMap<String, Problem>,
}

impl Tried {
    /// The GPUs that a session on `own` must see, once `open` has found that list to work.
    fn claim(
        &mut self,
        own: usize,
        open: impl FnOnce(&[usize]) -> Result<(), Problem>,
    ) -> Result<Vec<usize>, Problem> {
        let mut gpus: Vec<_> = self.usable.iter().copied().take_while(|gpu| *gpu != own).collect();
        gpus.push(own);
        if !self.usable.contains(&own) {
            open(&gpus)?;
            self.usable.push(own);
        }
        Ok(gpus)
    }
}

/// The GPU that a task asks for.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Wanted<'a> {
    address: &'a str,
    /// Whether the task fails without it.
    pub is_required: bool,
}

/// Reads `spark.tfscore.device`.
pub fn wanted(runtime: &Runtime) -> Result<Option<Wanted<'_>>> {
    let given = runtime.gpus.first().map(String::as_str);
    let text = runtime.settings.get(SETTING).map_or("auto", |text| text.trim());
    match text.to_lowercase().as_str() {
        "auto" => Ok(given.map(|address| Wanted { address, is_required: false })),
        "cpu" => Ok(None),
        "gpu" => Ok(Some(Wanted { address: given.unwrap_or(FIRST_VISIBLE), is_required: true })),
        _ => Err(usage!("{SETTING} is '{text}'; expected auto, cpu or gpu.")),
    }
}

/// The GPUs that the task's sessions see. The last is its own; with none it runs on the CPU.
pub(super) fn choose(runtime: &Runtime) -> Result<Vec<usize>> {
    let Some(wanted) = wanted(runtime)? else { return Ok(Vec::new()) };
    match claim(runtime, &wanted)? {
        Err(Problem { cause, cure }) if wanted.is_required => Err(Error::Model(format!(
            "{SETTING} is gpu, but TensorFlow cannot use a GPU here: {cause}. {cure}"
        ))),
        gpus => Ok(gpus.unwrap_or_default()),
    }
}

/// What trying the task's GPU found.
#[derive(Serialize)]
pub struct Checked<'a> {
    #[serde(flatten)]
    wanted: Wanted<'a>,
    problem: Option<Problem>,
}

/// Tries the GPU that the task asks for, if it asks for one.
pub fn check(runtime: &Runtime) -> Result<Option<Checked<'_>>> {
    let Some(wanted) = wanted(runtime)? else { return Ok(None) };
    Ok(Some(Checked { problem: claim(runtime, &wanted)?.err(), wanted }))
}

/// What the driver should be told, if the task's GPU has been tried and passed over.
pub fn warning(runtime: &Runtime) -> Option<String> {
    let wanted = wanted(runtime).ok()?.filter(|wanted| !wanted.is_required)?;
    lock(&TRIED).refused.get(wanted.address).map(fallback_warning)
}

/// How many GPUs this process uses.
pub(crate) fn in_use() -> usize {
    lock(&TRIED).usable.len()
}

/// It names no address or path, so that the driver can tell that all executors say the same.
fn fallback_warning(Problem { cause, cure }: &Problem) -> String {
    format!(
        "A task that was given a GPU scores on the CPU: {cause}. {cure} To fail instead, set \
         {SETTING}=gpu."
    )
}

fn claim(runtime: &Runtime, wanted: &Wanted) -> Result<Result<Vec<usize>, Problem>> {
    let library = Library::get(runtime)?;
    let mut tried = lock(&TRIED);
    // A task that would fail tries again: the GPU's memory may have been freed.
    if let Some(problem) = tried.refused.get(wanted.address).filter(|_| !wanted.is_required) {
        return Ok(Err(problem.clone()));
    }
    let claimed = cuda_number(wanted.address, env::var("CUDA_VISIBLE_DEVICES").ok().as_deref())
        .and_then(|own| tried.claim(own, |gpus| open(library, runtime, gpus)));
    match &claimed {
        Ok(_) => drop(tried.refused.remove(wanted.address)),
        Err(problem) if !wanted.is_required => {
            log::warn!("{}", fallback_warning(problem));
            tried.refused.insert(wanted.address.to_owned(), problem.clone());
        }
        Err(_) => {}
    }
    Ok(claimed)
}

/// Opens an empty session. One that lacks its GPU opens all the same, and runs on the CPU.
fn open(library: &'static Library, runtime: &Runtime, gpus: &[usize]) -> Result<(), Problem> {
    let config = Config::with_gpus(runtime, gpus.to_vec());
    let devices = Session::new(library, Vec::new(), &config.to_proto().encode_to_vec())
        .and_then(|session| session.devices())
        .map_err(|failure| Problem {
            cause: format!("TensorFlow says \"{failure}\""),
            cure: "Check with nvidia-smi that the GPU exists and has free memory.".to_owned(),
        })?;
    let own = config.device("");
    if devices.iter().any(|name| name.ends_with(&own)) {
        Ok(())
    } else {
        Err(cuda::diagnose(library))
    }
}

/// CUDA numbers the devices that `CUDA_VISIBLE_DEVICES` lists from 0.
fn cuda_number(address: &str, visible: Option<&str>) -> Result<usize, Problem> {
    if address == FIRST_VISIBLE {
        return Ok(0);
    }
    let listed = visible.and_then(|list| list.split(',').position(|gpu| gpu.trim() == address));
    let is_visible = |number: &usize| visible.is_none_or(|list| *number < list.split(',').count());
    listed.or_else(|| address.parse().ok().filter(is_visible)).ok_or_else(|| Problem {
        cause: format!(
            "Spark assigned the GPU '{address}', which is neither the number of a visible device \
             nor listed in CUDA_VISIBLE_DEVICES ({})",
            visible.unwrap_or("not set")
        ),
        cure: "Check the GPU discovery script.".to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_never_change_meaning_and_a_gpu_that_failed_takes_none() {
        let mut tried = Tried::default();
        let broken = Problem { cause: String::new(), cure: String::new() };
        assert_eq!(tried.claim(2, |_| Ok(())).unwrap(), [2]);
        assert!(tried.claim(9, |_| Err(broken.clone())).is_err());
        assert_eq!(tried.claim(0, |_| Ok(())).unwrap(), [2, 0]);
        assert_eq!(tried.claim(2, |_| Err(broken)).unwrap(), [2]);
    }

    #[test]
    fn an_address_is_looked_up_among_the_visible_devices() {
        assert_eq!(cuda_number("5", Some("4,5")).unwrap(), 1);
        assert_eq!(cuda_number("GPU-b", Some("GPU-a, GPU-b")).unwrap(), 1);
        assert_eq!(cuda_number("0", Some("GPU-a")).unwrap(), 0);
        assert_eq!(cuda_number(FIRST_VISIBLE, Some("1,0")).unwrap(), 0);
        assert!(cuda_number("3", Some("4,5")).is_err());
        assert!(cuda_number("GPU-b", None).unwrap_err().cause.contains("'GPU-b'"));
    }
}
