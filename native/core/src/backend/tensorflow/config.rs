//! The threads and the device of a session.

use std::env;
use std::sync::{Mutex, PoisonError};

use once_cell::sync::Lazy;
use prost::Message;

use crate::backend::Threads;
use crate::base::settings::Runtime;
use crate::codec::proto::{
    ConfigProto, GpuOptions, GraphOptions, RunOptions, ThreadPoolOptionProto, config_proto,
};
use crate::{Error, Result};

impl Threads {
    pub(super) fn run_options(self) -> Option<&'static [u8]> {
        static ON_CALLER: Lazy<Vec<u8>> =
            Lazy::new(|| RunOptions { inter_op_thread_pool: -1 }.encode_to_vec());
        (self == Self::Caller).then(|| ON_CALLER.as_slice())
    }
}

/// What a task may use of the machine.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Config {
    intra_op_threads: i32,
    inter_op_threads: i32,
    /// CUDA's numbers of the GPUs that TensorFlow may see. The last is the task's own.
    gpus: Vec<usize>,
    /// Whether ops that a call does not need may lack a kernel. It costs a copy of the graph.
    pub places_pruned_graph: bool,
    /// Whether nodes may be added to share its variables and tables. That costs a copy too.
    pub may_grow: bool,
}

impl Config {
    pub fn new(runtime: &Runtime) -> Result<Self> {
        static GPUS_SEEN: Mutex<Vec<usize>> = Mutex::new(Vec::new());
        let mut seen = GPUS_SEEN.lock().unwrap_or_else(PoisonError::into_inner);
        let visible = runtime.gpus.first().and_then(|_| env::var("CUDA_VISIBLE_DEVICES").ok());
        Self::choose(runtime, visible.as_deref(), &mut seen)
    }

    /// TensorFlow's `GPU:0` must mean one device for the life of the process, so a task that is
    /// given another than those `seen` before it gets the next number.
    fn choose(runtime: &Runtime, visible: Option<&str>, seen: &mut Vec<usize>) -> Result<Self> {
        let mut gpus = Vec::new();
        if let Some(address) = runtime.gpus.first() {
            let own = cuda_number(address, visible)?;
            if !seen.contains(&own) {
                seen.push(own);
            }
            gpus.extend(seen.iter().take_while(|gpu| **gpu != own).chain([&own]));
        }
        let cores = runtime.executor_cores.max(runtime.task_cpus).clamp(1, 4096) as i32;
        let intra_op_threads = runtime.intra_op_threads() as i32;
        Ok(Self {
            intra_op_threads,
            inter_op_threads: cores,
            gpus,
            places_pruned_graph: false,
            may_grow: false,
        })
    }

    /// The device for an op that was exported for `pinned`: never another machine or GPU.
    pub fn device(&self, pinned: &str) -> String {
        match self.gpus.len() {
            0 => String::new(),
            _ if pinned.to_lowercase().contains("cpu") => "/device:CPU:0".to_owned(),
            count => format!("/device:GPU:{}", count - 1),
        }
    }

    pub fn to_proto(&self) -> ConfigProto {
        let gpus: Vec<String> = self.gpus.iter().map(usize::to_string).collect();
        ConfigProto {
            device_count: [("GPU".to_owned(), gpus.len() as i32)].into(),
            gpu_options: Some(GpuOptions {
                allow_growth: true,
                visible_device_list: gpus.join(","),
            }),
            allow_soft_placement: true,
            graph_options: Some(GraphOptions { place_pruned_graph: self.places_pruned_graph }),
            intra_op_parallelism_threads: self.intra_op_threads,
            inter_op_parallelism_threads: self.inter_op_threads,
            session_inter_op_thread_pool: vec![ThreadPoolOptionProto {
                num_threads: self.inter_op_threads,
                global_name: format!("tfscore-{}", self.inter_op_threads),
            }],
            // Each spares the session a copy of the graph, and with it of every frozen weight.
            experimental: Some(config_proto::Experimental {
                optimize_for_static_graph: !self.places_pruned_graph && !self.may_grow,
                disable_output_partition_graphs: true,
            }),
        }
    }
}

/// CUDA numbers the devices that `CUDA_VISIBLE_DEVICES` lists from 0.
fn cuda_number(address: &str, visible: Option<&str>) -> Result<usize> {
    let listed = visible.and_then(|list| list.split(',').position(|gpu| gpu.trim() == address));
    let is_visible = |number: &usize| visible.is_none_or(|list| *number < list.split(',').count());
    listed.or_else(|| address.parse().ok().filter(is_visible)).ok_or_else(|| {
        Error::Model(format!(
            "Spark assigned the GPU '{address}', which is neither the number of a visible device \
             nor listed in CUDA_VISIBLE_DEVICES ({}); check the GPU discovery script.",
            visible.unwrap_or("not set")
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_gpu(address: &str, visible: Option<&str>, seen: &mut Vec<usize>) -> Result<Config> {
        let runtime = Runtime { gpus: vec![address.to_owned()], ..Runtime::default() };
        Config::choose(&runtime, visible, seen)
    }

    #[test]
    fn a_task_with_no_gpu_sees_none() {
        let config = Config::choose(&Runtime::default(), Some("0,1"), &mut vec![1]).unwrap();
        assert_eq!(config.to_proto().device_count["GPU"], 0);
        assert_eq!(config.device("/job:ps/task:1/device:GPU:3"), "");
    }

    #[test]
    fn each_task_runs_on_its_own_gpu_and_numbers_never_change_meaning() {
        let mut seen = Vec::new();
        for (address, list, device) in [("2", "2", 0), ("0", "2,0", 1), ("2", "2", 0)] {
            let config = on_gpu(address, None, &mut seen).unwrap();
            let options = config.to_proto().gpu_options.unwrap();
            assert_eq!((options.visible_device_list.as_str(), options.allow_growth), (list, true));
            assert_eq!(config.device("/gpu:7"), format!("/device:GPU:{device}"));
            assert_eq!(config.device("/job:ps/cpu:0"), "/device:CPU:0");
        }
    }

    #[test]
    fn an_address_is_looked_up_among_the_visible_devices() {
        let gpus = |address, visible| on_gpu(address, visible, &mut Vec::new()).map(|c| c.gpus);
        assert_eq!(gpus("5", Some("4,5")).unwrap(), [1]);
        assert_eq!(gpus("GPU-b", Some("GPU-a, GPU-b")).unwrap(), [1]);
        assert_eq!(gpus("0", Some("GPU-a")).unwrap(), [0]);
        assert!(gpus("3", Some("4,5")).is_err());
        assert!(gpus("GPU-b", None).unwrap_err().to_string().contains("'GPU-b'"));
    }

    #[test]
    fn threads_follow_the_executor() {
        let threads = |task_cpus| {
            let runtime = Runtime { executor_cores: 6, task_cpus, ..Runtime::default() };
            let config = Config::choose(&runtime, None, &mut Vec::new()).unwrap();
            (config.intra_op_threads, config.inter_op_threads)
        };
        assert_eq!([threads(1), threads(2)], [(1, 6), (6, 6)]);
    }
}
